"""`ringfence completions`: a shell's completion script, made from the parsers themselves."""

from __future__ import annotations

import argparse
import importlib
import shlex

from ringfence.cli import flags, run
from ringfence.cli.main import COMMANDS

Words = dict[str, tuple[str, ...]]  # each flag or operand, and the values that may follow it


def parser() -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(
        prog="ringfence completions",
        description="Print a completion script. In bash: source <(ringfence completions bash)",
    )
    result.add_argument("shell", choices=("bash", "zsh", "fish"))
    return result


def main(argv: list[str]) -> int:
    shell = parser().parse_args(argv).shell
    table = {name: words_of(name) for name in COMMANDS}
    if shell == "zsh":
        print("(( $+functions[compdef] )) || { autoload -U compinit && compinit -u; }")
        print("autoload -U bashcompinit && bashcompinit")
    print(_fish(table) if shell == "fish" else _bash(table))
    return 0


def words_of(command: str) -> Words:
    if command == "run":
        return {flag.name: flag.choices for flag in (*flags.POLICY_FLAGS, *run.FLAGS, flags.HELP)}
    return words_in(importlib.import_module(f"ringfence.cli.{command}").parser())


def words_in(parser: argparse.ArgumentParser) -> Words:
    known = {flag.name: flag.choices for flag in flags.POLICY_FLAGS}
    words: Words = {}
    for action in parser._actions:
        choices = tuple(map(str, action.choices or ()))
        if action.help == argparse.SUPPRESS:
            continue
        words |= {name: choices or known.get(name, ()) for name in action.option_strings}
        if not action.option_strings:
            words |= dict.fromkeys(choices, ())
        if isinstance(action.choices, dict):  # subcommands
            for inner in action.choices.values():
                words |= words_in(inner)
    return words


def _bash(table: dict[str, Words]) -> str:
    cases = [
        f"        {name}:{flag}) offered='{' '.join(values)}' ;;"
        for name, words in table.items()
        for flag, values in words.items()
        if values
    ]
    cases += [f"        {name}:*) offered='{' '.join(words)}' ;;" for name, words in table.items()]
    body = "\n".join(cases)
    return f"""\
_ringfence() {{
    local word=${{COMP_WORDS[COMP_CWORD]}} before=${{COMP_WORDS[COMP_CWORD-1]}} offered=
    COMPREPLY=()
    [[ $before == -- ]] && COMPREPLY=($(compgen -c -- "$word"))
    [[ " ${{COMP_WORDS[*]:0:$COMP_CWORD}} " == *" -- "* ]] && return
    case ${{COMP_WORDS[1]}}:$before in
{body}
    esac
    [[ $COMP_CWORD == 1 ]] && offered='{" ".join(table)}'
    [[ -z $word && $offered == -* && $before == -* ]] && return  # the flag's own value
    COMPREPLY=($(compgen -W "$offered" -- "$word"))
}}
complete -o default -F _ringfence ringfence"""


def _fish(table: dict[str, Words]) -> str:
    lines = []
    for name, words in table.items():
        purpose = shlex.quote(COMMANDS[name])
        lines.append(f"complete -c ringfence -f -n __fish_use_subcommand -a {name} -d {purpose}")
        for word, values in words.items():
            kind = "-l" if word.startswith("--") else "-s" if word.startswith("-") else "-a"
            offered = f" -x -a '{' '.join(values)}'" if values else ""
            when = f"'__fish_seen_subcommand_from {name}'"
            lines.append(f"complete -c ringfence -n {when} {kind} {word.lstrip('-')}{offered}")
    return "\n".join(lines)
