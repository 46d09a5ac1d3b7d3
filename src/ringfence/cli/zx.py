"""The `zx` command: runs Zexus programs, or a REPL."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from ringfence.cli import scripts
from ringfence.cli.scripts import BadUsage
from ringfence.policy.text import did_you_mean, visible
from ringfence.script.interpreter import read_script

if TYPE_CHECKING:
    from argparse import ArgumentParser

# The version of the language whose core we implement.
VERSION = "2.0.0"

OPTIONS: tuple[scripts.Option, ...] = (
    ("-e --eval", "SRC", "run SRC, and print its last value unless that is null"),
    ("-q --quiet", "", "start the REPL with no banner"),
    *(option for option in scripts.SANDBOX_OPTIONS if option[0] != "--unjailed-shell"),
    scripts.VERSION,
    scripts.HELP,
)
_USAGE = """zx run [options] FILE
       zx [options] -e SRC
       zx [repl] [options]"""


def parser() -> ArgumentParser:
    return scripts.described("zx", _USAGE, "Run a Zexus program, or with none a REPL.", OPTIONS)


def main(argv: list[str] | None = None) -> int:
    return scripts.run_command("zx", lambda: _run(sys.argv[1:] if argv is None else argv))


def _run(argv: list[str]) -> int:
    given, operands = scripts.parse(argv, OPTIONS)
    if scripts.answered(given, parser, f"zx {VERSION}"):
        return 0
    file, sources = _file_in(operands, given), given.get("--eval", [])
    if len(sources) + (file is not None) > 1:
        raise BadUsage("give one program: either run FILE or -e SRC")
    interpreter = scripts.builder_from(given, "zexus").build()
    if file is not None:
        scripts.evaluate(interpreter, read_script(file), file)
    elif sources:
        scripts.evaluate(interpreter, sources[0])
    else:
        from ringfence.cli.repl import Repl

        repl = Repl(interpreter, prompt="zx> ", history="~/.zexus/history.txt", word=r"\w*")
        return repl.run(scripts.banner(given, f"Zexus {VERSION} core"))
    return 0


def _file_in(operands: list[str], given: scripts.Given) -> str | None:
    match operands:
        case [] | ["repl"]:
            return None
        case ["run"] if "--eval" in given:
            return None
        case ["run", file]:
            return file
        case ["run", *_]:
            raise BadUsage("zx run takes one FILE")
    word = operands[0]
    hint = did_you_mean(word, ("run", "repl")) or " To run a file, write zx run FILE."
    raise BadUsage(f"unknown command '{visible(word[:100])}'.{hint}")
