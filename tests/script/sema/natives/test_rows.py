"""Every row of the library, from the data files in `rows/`.

A line is `SOURCE ;=> PRINTED` or `SOURCE ;!! KIND: MESSAGE`, and `...` in a message is a wildcard.
Each runs in a new interpreter and an empty folder: unrestricted, and again confined and metered.
"""

import io
import re
from pathlib import Path

import pytest

from ringfence import InterpreterBuilder, Limits
from ringfence.script.sema import llm, natives

FILES = sorted((Path(__file__).parent / "rows").glob("*.sema"))
# Tested with streams of their own, in test_streams.py and test_capabilities.py.
ELSEWHERE = {*natives.library_of("streams"), "exit"}


def outcome(builder, source):
    streams = builder.with_stdin(io.StringIO()).with_stderr(io.StringIO())
    return streams.build().eval_str(
        f'(try (format "=> ~s" (begin {source}))'
        ' (catch e (str "!! " (keyword->string (:type e)) ": " (:message e))))'
    )


@pytest.mark.parametrize("confined", [False, pytest.param(True, marks=pytest.mark.kernel)])
@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_rows(file, confined, scratch, monkeypatch):
    wrong = []
    for number, line in enumerate(file.read_text().splitlines(), start=1):
        source, expected = re.split(r" ;(?==> |!! )", line)
        if confined and "4 GiB" in expected:
            continue  # the limits refuse it first
        (folder := scratch / str(number)).mkdir()
        monkeypatch.chdir(folder)
        builder = InterpreterBuilder()
        if confined:
            builder.with_allowed_paths([folder]).with_limits(Limits(timeout=60, memory=1 << 28))
        got = outcome(builder, source)
        pattern = re.escape(expected)
        if expected.startswith("!!"):
            pattern = pattern.replace(re.escape("..."), ".*")
        if not re.fullmatch(pattern, got, re.DOTALL):
            wrong.append(f"{file.name}:{number}\n  expected {expected}\n       got {got}")
    assert not wrong, "\n".join(wrong)


def test_every_native_has_a_row():
    words = {word for file in FILES for word in re.split(r"[\s()\[\]]+", file.read_text())}
    assert {*natives.names(), *llm.names()} - words - ELSEWHERE == set()


@pytest.mark.parametrize("package", [natives, llm])
def test_the_index_finds_every_native(package):
    names = list(package.names())
    assert len(names) == len(set(names))
    assert [name for name in names if package.find(name) is None] == []


def test_the_index_lists_nothing_else():
    listed = " ".join(natives.MODULES.values()).split()
    assert {name for name in listed if not name.endswith("/")} <= set(natives.names())
    assert natives.find("list/mine") is natives.find("mine") is llm.find("llm/mine") is None
