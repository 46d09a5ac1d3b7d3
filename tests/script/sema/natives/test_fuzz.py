"""Seeded fuzzing: whatever a native is given, it answers or raises an error of the language."""

import calendar
import csv
import io
import json
import random
import re
import time

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from ringfence import Caps, Interpreter, InterpreterBuilder, Limits, Sandbox, ScriptError
from ringfence.policy.errors import RingfenceError
from ringfence.script.runtime.native import miscount
from ringfence.script.runtime.state import Runtime
from ringfence.script.sema.maps import MAPS
from ringfence.script.sema.natives.regex_syntax import BadPattern, translate
from ringfence.script.sema.natives.time_format import TimeReader, format_time
from ringfence.script.sema.values import INT_MAX, INT_MIN, SEQUENCES, type_name
from tests.script.sema.natives.samples import VALUES, counts, registry

TRIES = 120
TRIES_IN_ALL = 3000


def check_value(value):
    assert type_name(value) != "host-object"
    if type(value) is int:
        assert INT_MIN <= value <= INT_MAX
    for part in value if type(value) in SEQUENCES else ():
        check_value(part)
    if type(value) in MAPS:
        check_value(value.entries())


@pytest.mark.parametrize("limits", [Limits(output=None), Limits(memory=1 << 30, timeout=600)])
def test_no_arguments_get_a_python_error_or_a_foreign_value(limits, scratch, monkeypatch):
    monkeypatch.chdir(scratch)
    sandbox = Sandbox.deny(Caps.SHELL | Caps.NETWORK | Caps.PROCESS)
    builder = InterpreterBuilder().with_sandbox(sandbox).with_limits(limits)
    builder.with_allowed_paths([scratch]).with_stdin(io.StringIO())
    interpreter = builder.with_stdout(io.StringIO()).with_stderr(io.StringIO()).build()
    rt: Runtime = interpreter._rt
    pool = rt.run(lambda: interpreter._language.run(f"(list {' '.join(VALUES)})", None))
    chance, faults = random.Random(1), {}
    monkeypatch.setattr(time, "sleep", lambda _: None)

    def attempt(name, native, args):
        try:
            check_value(rt.bind(native)(*args))
        except RingfenceError:
            return False
        except Exception as error:
            if not miscount(error):  # a callback given the wrong count: the evaluator words it
                faults.setdefault(name, f"{args!r}: {error!r}")
        return True

    def explore(name, native):
        # Changing one argument of a call that worked gets past the checks on types.
        worked = []
        for _ in range(TRIES):
            args = chance.choices(pool, k=chance.choice(counts(native)))
            if worked and chance.random() < 0.7 and (args := list(chance.choice(worked))):
                args[chance.randrange(len(args))] = chance.choice(pool)
            if attempt(name, native, args):
                worked.append(args)

    for name, native in registry().items():
        interpreter.eval_str("(llm/define-provider :p {:complete str}) (llm/clear-budget)")
        rt.run(lambda name=name, native=native: explore(name, native))
    assert faults == {}


def test_any_pattern_is_refused_or_compiles():
    chance, compiled = random.Random(2), 0
    pieces = [*"()[]{}^$.|*+?\\-&~:,<>=!#abz019 \né", "(?", "(?i)", "(?x)", "\\p{L}", "[:digit:]"]
    for _ in range(TRIES_IN_ALL):
        pattern = "".join(chance.choices(pieces, k=chance.randint(1, 8)))
        try:
            translated = translate(pattern)[0]
        except BadPattern:
            continue
        regex.compile(translated, cache_pattern=False).search("ab 01\né")
        compiled += 1
    assert compiled > TRIES_IN_ALL // 10


def test_a_pattern_means_what_it_does_in_python_where_the_two_agree():
    chance = random.Random(3)
    atoms = ["a", "b", ".", "[ab]", "[^a]", "\\d", "(a|bc)", "(?:ab)", "[a-c1]", "\\.", "(?i:A)"]
    repeats = ["", "", "*", "+", "?", "*?", "{2}", "{1,2}"]
    for _ in range(300):
        count = chance.randint(1, 4)
        pattern = "".join(chance.choice(atoms) + chance.choice(repeats) for _ in range(count))
        text = "".join(chance.choices("abc1.", k=8))
        ours, theirs = regex.search(translate(pattern)[0], text), re.search(pattern, text)
        assert (ours and ours.regs) == (theirs and theirs.regs), (pattern, text)


def test_times_format_as_the_c_library_does_and_read_back():
    chance = random.Random(4)
    template = "%Y %C %y %m %d %e %j %w %u %U %W %G %g %V %H %I %M %S %a %A %b %B %p %D %F %T"
    for _ in range(300):
        moment = time.gmtime(chance.randint(-(10**9), 4 * 10**9))
        text = "".join(format_time(calendar.timegm(moment), template))
        assert text == time.strftime(template, moment)
        reader = TimeReader(text)
        list(reader.read(template))
        assert reader.seconds() == calendar.timegm(moment)


def test_any_time_and_template_are_read_or_refused():
    chance, refused = random.Random(5), 0
    codes = [*"YCymdjGVuHIMSpbasfz%+Q", ".f", ":z", "-d", "3f"]
    for _ in range(TRIES_IN_ALL):
        template = "".join("%" + code for code in chance.choices(codes, k=chance.randint(1, 6)))
        reader = TimeReader("".join(chance.choices("0123456789+-: .", k=chance.randint(0, 14))))
        try:
            list(reader.read(template))
            assert isinstance(reader.seconds(), float)
        except ValueError:
            refused += 1
    assert 0 < refused < TRIES_IN_ALL


LEAVES = st.none() | st.booleans() | st.integers(INT_MIN, INT_MAX) | st.text()
DATA = st.recursive(
    LEAVES | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=60)
@given(DATA)
def test_json_survives_decoding_and_encoding(data):
    again = Interpreter().eval_str("(fn (s) (json/encode-pretty (json/decode s)))")
    assert json.loads(again(json.dumps(data))) == data


@settings(max_examples=60)
@given(st.lists(st.lists(st.text('a,"\r\n é'), min_size=2, max_size=2), max_size=4))
def test_csv_survives_encoding_and_parsing(rows):
    assert Interpreter().eval_str("(fn (rows) (csv/parse (csv/encode rows)))")(rows) == rows


def test_csv_is_read_as_pythons_module_reads_it_but_with_fields_of_any_length():
    parse = Interpreter().eval_str("csv/parse")
    rng = random.Random(7)
    for _ in range(2000):
        text = "".join(rng.choices(['"', ",", "\n", "\r", "a", " "], k=rng.randrange(12)))
        rows = [row for row in csv.reader(io.StringIO(text, newline="")) if row]
        if len({len(row) for row in rows}) > 1:
            with pytest.raises(ScriptError, match="found record with"):
                parse(text)
        else:
            assert parse(text) == rows, text
    long = "a" * 200_000
    assert parse(f'{long},"{long}"') == [[long, long]]
