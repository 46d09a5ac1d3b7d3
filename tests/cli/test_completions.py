"""The completion scripts work in the real shells."""

import subprocess

import pytest

from tests.support import need, ringfence

CASES = [
    ("ringfence doc", ["doctor"]),
    ("ringfence run --allow-w", ["--allow-write"]),
    ("ringfence run --net all", ["allow-all", "allowlist"]),
    ("ringfence draft un", ["undo"]),
]


@pytest.fixture(scope="module")
def scripts():
    return {shell: ringfence("completions", shell).stdout for shell in ("bash", "zsh", "fish")}


@pytest.mark.parametrize(("line", "expected"), CASES)
def test_bash(scripts, line, expected):
    ask = f'COMP_WORDS=({line}); COMP_CWORD={line.count(" ")}; _ringfence; echo "${{COMPREPLY[@]}}"'
    output = subprocess.check_output(["bash", "-c", scripts["bash"] + ask], text=True)
    assert sorted(output.split()) == expected


@pytest.mark.parametrize(("line", "expected"), CASES)
def test_fish(scripts, line, expected):
    need("fish")
    argv = ["fish", "--no-config", "-c", f"{scripts['fish']}complete -C '{line}'"]
    offered = subprocess.check_output(argv, text=True).splitlines()
    assert sorted(each.partition("\t")[0] for each in offered) == expected


def test_zsh_registers_the_function(scripts):
    need("zsh")
    argv = ["zsh", "-f", "-c", scripts["zsh"] + "echo $_comps[ringfence]"]
    assert "-F _ringfence" in subprocess.check_output(argv, text=True)
