"""The `sema` command: runs Sema programs, or a REPL."""

from __future__ import annotations

import gc
import sys

from ringfence.cli import scripts
from ringfence.cli.scripts import BadUsage
from ringfence.policy.errors import RingfenceError, ScriptError
from ringfence.script.interpreter import InterpreterBuilder, read_script
from ringfence.script.runtime.errors import ScriptExit
from ringfence.script.runtime.host import enter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import ArgumentParser

    from ringfence.cli.scripts import Given, Option
    from ringfence.script.interpreter import Interpreter

# The version of the language that we implement.
VERSION = "1.2.0"

OPTIONS: tuple[Option, ...] = (
    ("-e --eval", "SRC", "run SRC, and print its last value unless that is nil"),
    ("-p --print", "SRC", "run SRC, and print its last value"),
    ("-l --load", "FILE", "run FILE first (may be repeated)"),
    ("-i --interactive", "", "enter the REPL afterwards"),
    ("-q --quiet", "", "show no banner"),
    ("--no-init", "", "take no LLM providers from the environment"),
    ("--no-llm", "", "the same as --no-init; it denies nothing"),
    ("--model", "NAME", "the default LLM model"),
    ("--provider", "NAME", "the default LLM provider"),
    *scripts.SANDBOX_OPTIONS,
    scripts.VERSION,
    scripts.HELP,
)
_AST_OPTIONS: tuple[Option, ...] = (OPTIONS[0], ("--json", "", "print JSON"), scripts.HELP)
_CONFLICTS = (("--eval", "--print"), ("--no-init", "--no-llm"))
_SUMMARY = "Run a Sema program, or with none a REPL."
_USAGE = """sema [options] [FILE] [-- ARGUMENT...]
       sema ast (FILE | -e SRC) [--json]
       sema completions bash|zsh|fish"""


def parser() -> ArgumentParser:
    described = scripts.described("sema", _USAGE, _SUMMARY, OPTIONS)
    described.add_argument("file", nargs="?", metavar="FILE", help="the program to run")
    return described


def main(argv: list[str] | None = None) -> int:
    if argv is None:  # the process is ours
        # Each `cons` on a long list makes an object, which sets off collections far too often.
        gc.set_threshold(10_000, 10, 100)
    words = sys.argv[1:] if argv is None else argv
    command = {"ast": _ast, "completions": _completions}.get(words[0] if words else "")
    return scripts.run_command("sema", lambda: command(words[1:]) if command else _run(words))


def _run(argv: list[str]) -> int:
    given, operands = scripts.parse(argv, OPTIONS)
    if scripts.answered(given, parser, f"sema {VERSION}"):
        return 0
    for one, other in _CONFLICTS:
        if one in given and other in given:
            raise BadUsage(f"{one} cannot be used with {other}")
    if len(given.get("--eval", given.get("--print", ()))) > 1:
        raise BadUsage("give one -e or -p. Its source may hold any number of forms")
    if len(operands) > 1:
        raise BadUsage(f"unexpected {operands[1]!r}. Put -- before the script's own arguments")
    interpreter = scripts.builder_from(given, "sema").build()
    interpreter._rt.argv = [sys.argv[0], *argv]
    # One run around them all, so that the files and the program share the limits.
    status = interpreter._rt.run(lambda: _run_programs(interpreter, given, operands))
    has_program = operands or "--eval" in given or "--print" in given
    if status or (has_program and "--interactive" not in given):
        return status
    from ringfence.cli.repl import Repl

    word = r"""[^\s()\[\]{}'`,";@]*"""
    repl = Repl(interpreter, prompt="sema> ", history="~/.sema/history.txt", word=word)
    return repl.run(scripts.banner(given, f"Sema v{VERSION} — A Lisp with LLM primitives"))


def _run_programs(interpreter: Interpreter, given: Given, operands: list[str]) -> int:
    enter(interpreter._rt, interpreter._language, lambda: _configure_llm(interpreter, given))
    source = given.get("--eval") or given.get("--print")
    files = [(file, f"Error loading {file}: ") for file in given.get("--load", ())]
    for file, prefix in files + [(file, "Error: ") for file in operands if not source]:
        try:
            text = read_script(file)
        except ScriptError as error:
            scripts.report(error, "Error reading ")
            return 1
        try:
            scripts.evaluate(interpreter, text, file)
        except ScriptExit:
            raise
        except RingfenceError as error:
            scripts.report(error, prefix)
            return 1
    if source:
        scripts.evaluate(interpreter, source[0], show_nil="--print" in given)
    return 0


def _configure_llm(interpreter: Interpreter, given: Given) -> None:
    rt = interpreter._rt
    for option, variable in (
        ("--model", "SEMA_DEFAULT_MODEL"),
        ("--provider", "SEMA_LLM_PROVIDER"),
    ):
        if option in given:
            rt.set_variable(variable, given[option][-1])
    if "--no-init" in given or "--no-llm" in given:
        return
    if "--model" in given or "--provider" in given:
        from ringfence.script.sema import llm

        llm.start(rt)
    else:
        rt.state["llm.auto"] = True  # when a program first needs a provider


def _ast(argv: list[str]) -> int:
    from ringfence.script.sema import outline

    given, operands = scripts.parse(argv, _AST_OPTIONS)
    if "--help" in given:
        print(f"usage: {_USAGE}")
        return 0
    if len(operands) + len(given.get("--eval", ())) != 1:
        raise BadUsage("sema ast takes either one FILE or one -e SRC")
    try:
        text = read_script(operands[0]) if operands else given["--eval"][0]
    except ScriptError as error:
        scripts.report(error, "Error reading ")
        return 1
    interpreter = InterpreterBuilder().build()
    describe = outline.as_json if "--json" in given else outline.as_text
    print(enter(interpreter._rt, interpreter._language, lambda: describe(text)))
    return 0


def _completions(argv: list[str]) -> int:
    names = [name for option in OPTIONS for name in option[0].split()]
    if argv == ["bash"]:
        print(f"complete -o default -W '{' '.join(names)} ast completions' sema")
    elif argv == ["zsh"]:
        print("#compdef sema")
        print(f"if [[ $PREFIX == -* ]]; then compadd -- {' '.join(names)}; else _files; fi")
    elif argv == ["fish"]:
        for name in names:
            print(f"complete -c sema {'-l' if name.startswith('--') else '-s'} {name.lstrip('-')}")
    else:
        raise BadUsage("sema completions takes the name of a shell: bash, zsh or fish")
    return 0
