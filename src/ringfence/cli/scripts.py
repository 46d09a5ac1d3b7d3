"""What the `sema` and `zx` commands share: their flags, and how a program is run and ends."""

from __future__ import annotations

import os
import sys

from ringfence.policy.errors import RingfenceError, UsageError
from ringfence.policy.limits import Limits, parse_size
from ringfence.policy.sandbox import Sandbox
from ringfence.policy.text import did_you_mean, visible
from ringfence.script.interpreter import InterpreterBuilder
from ringfence.script.runtime.errors import ScriptExit
from ringfence.script.runtime.host import enter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import ArgumentParser
    from collections.abc import Callable, Sequence
    from typing import Any

    from ringfence.script.interpreter import Interpreter

    # Its spellings, the name of its value or nothing for a switch, and its help.
    Option = tuple[str, str, str]
    Given = dict[str, list[str]]

VERSION: Option = ("-V --version", "", "show the version")
HELP: Option = ("-h --help", "", "show this help")
SANDBOX_OPTIONS: tuple[Option, ...] = (
    (
        "--sandbox",
        "SPEC",
        "deny capabilities: strict, all, or a list such as no-shell,no-network. They are "
        "fs-read, fs-write, shell, network, env-read, env-write, process and llm",
    ),
    ("--allowed-paths", "DIR,DIR", "read and write only in these folders"),
    ("--allow-host", "HOST", "reach only this host (may be repeated)"),
    ("--timeout", "SECONDS", "end the program after this long"),
    ("--max-steps", "N", "end it after this many calls and passes of loops"),
    ("--max-memory", "SIZE", "end it when its data takes this much, as in 64M"),
    ("--unjailed-shell", "", "run shell commands outside the jail, free of every rule"),
)


class BadUsage(UsageError):
    """The command line itself is wrong. The exit status is 2."""


def parse(argv: Sequence[str], options: Sequence[Option]) -> tuple[Given, list[str]]:
    """The values of each option that was given, by its last spelling, and the operands.

    What follows `--` is the script's, and is left out. argparse is too slow to import for this.
    """
    known = {name: option for option in options for name in option[0].split()}
    given: Given = {}
    operands = []
    rest = list(reversed(argv))
    while rest and (word := rest.pop()) != "--":
        if word == "-" or not word.startswith("-"):
            operands.append(word)
            continue
        name, joined, value = word.partition("=")
        if word[1] != "-" and len(word) > 2 and word[:2] in known:  # as in -qi or -e1
            name, joined, value = word[:2], "=", word[2:].removeprefix("=")
            if not known[name][1]:
                rest.append("-" + value)
                joined = ""
        if name not in known:
            hint = did_you_mean(name, known) or " Put -- before the script's own arguments."
            raise BadUsage(f"unknown option {visible(name[:100])}.{hint}")
        names, metavar, _ = known[name]
        if joined and not metavar:
            raise BadUsage(f"{name} takes no value")
        if metavar and not joined:
            if not rest or rest[-1] == "--" or rest[-1].partition("=")[0] in known:
                raise BadUsage(f"{name} needs a value: {name} {metavar}")
            value = rest.pop()
        given.setdefault(names.split()[-1], []).append(value)
    return given, operands


def described(program: str, usage: str, summary: str, options: Sequence[Option]) -> ArgumentParser:
    """The command as argparse knows it, which writes the help."""
    from argparse import ArgumentParser

    parser = ArgumentParser(program, usage, summary, add_help=False)
    for names, metavar, purpose in options:
        kind: dict[str, Any] = {"metavar": metavar} if metavar else {"action": "store_true"}
        parser.add_argument(*names.split(), help=purpose, **kind)
    return parser


def answered(given: Given, parser: Callable[[], ArgumentParser], title: str) -> bool:
    """Print the help or the version, if either is asked for."""
    if "--help" in given:
        parser().print_help()
    elif "--version" in given:
        from ringfence import __version__

        print(f"{title} (ringfence {__version__})")
    return "--help" in given or "--version" in given


def sandbox_from(given: Given) -> Sandbox:
    """The sandbox that the `SANDBOX_OPTIONS` ask for."""
    sandbox = Sandbox.allow_all()
    for spec in given.get("--sandbox", ()):
        sandbox = Sandbox.deny(sandbox.denied | Sandbox.parse_cli(spec).denied)
    if "--allow-host" in given:
        sandbox = sandbox.replace(network="allowlist", allow_hosts=_items(given, "--allow-host"))
    limits = Limits(
        timeout=_limit(given, "--timeout", float),
        memory=_limit(given, "--max-memory", parse_size),
        steps=_limit(given, "--max-steps", int),
        output=None,
    )
    return sandbox.replace(limits=limits)


def builder_from(given: Given, language: str) -> InterpreterBuilder:
    """A builder with all that the `SANDBOX_OPTIONS` ask for."""
    builder = InterpreterBuilder(language).with_sandbox(sandbox_from(given))
    if "--allowed-paths" in given:
        builder.with_allowed_paths(_items(given, "--allowed-paths"))
    return builder.with_unjailed_shell("--unjailed-shell" in given)


def _items(given: Given, name: str) -> list[str]:
    items = [item.strip() for value in given[name] for item in value.split(",") if item.strip()]
    if not items:
        raise UsageError(f"{name} is empty. Name at least one, or leave the option out")
    return items


def _limit(given: Given, name: str, convert: Callable[[str], Any]) -> Any:
    if name not in given:
        return None
    try:
        number = convert(given[name][-1])
        if 0 < number < 1 << 62:
            return number
    except ValueError:
        pass
    example = {"--timeout": "2.5", "--max-memory": "64M", "--max-steps": "1000000"}[name]
    raise BadUsage(f"{name} takes a positive value such as {example}, not {given[name][-1]!r}")


def banner(given: Given, title: str) -> list[str]:
    """The lines that open a REPL and describe its sandbox."""
    lines = [title]
    if "--sandbox" in given:
        lines.append(f"Sandbox: {visible(','.join(given['--sandbox']))}")
    if denied := sandbox_from(given).denied:
        lines.append(f"Sandbox active: {denied} denied")
    return [] if "--quiet" in given else lines


def evaluate(
    interpreter: Interpreter, source: str, file: str | None = None, *, show_nil: bool = False
) -> None:
    """Run `source`, and print its last value unless it came from a `file`."""
    rt, language = interpreter._rt, interpreter._language

    def run() -> None:
        value = language.run(source, file)
        if file is None and (value is not None or show_nil):
            rt.write(language.show(value) + "\n")

    enter(rt, language, run)


def report(error: BaseException, prefix: str = "Error: ") -> None:
    """Print an error, and any trace that it has, after all that the script printed."""
    trace = getattr(error, "traceback", "")
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        pass
    if sys.stderr:
        print(f"{prefix}{error}", *[trace] * bool(trace), sep="\n", file=sys.stderr, flush=True)


def run_command(program: str, body: Callable[[], int]) -> int:
    """The exit status for `body`, however it ends."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed by the caller
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
        if reconfigure := getattr(getattr(sys, name), "reconfigure", None):
            errors = "replace" if name == "stdin" else "backslashreplace"
            try:
                reconfigure(encoding="utf-8", errors=errors)
            except (OSError, ValueError):
                pass  # already read from, by a caller in this process
    try:
        status = body()
    except ScriptExit as ending:
        status = ending.code & 0xFF
    except BadUsage as error:
        report(error)
        print(f"Try '{program} --help'.", file=sys.stderr)
        status = 2
    except RingfenceError as error:
        report(error)
        status = 1
    except KeyboardInterrupt:
        status = 130
    except OSError as error:
        return _output_failed(error)
    try:
        sys.stdout.flush()
    except OSError as error:
        return _output_failed(error)
    return status


def _output_failed(error: OSError) -> int:
    sys.stdout = None  # or Python would try its buffer again at exit, and print a traceback
    if isinstance(error, BrokenPipeError):
        return 141
    report(error)
    return 1
