"""The reader on random input, and the printer against it."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ringfence.script.sema.maps import Map, equal, key_of, sort_key
from ringfence.script.sema.printer import show
from ringfence.script.sema.reader import ReaderError, read
from ringfence.script.sema.values import INT_MAX, INT_MIN, Char, Keyword, Symbol, Vector, cdr, cons

PIECES = [
    *"()[]{}'`,@#\\\";:.-+e$%\n\r\t 019afxuUλ\0\ud800",
    *["#u8(", "#\\", "#t", 'f"', "${", "#(", '#"', "#!", "\\x4", "\\u00", "nil", ",@", "1.5", "%2"],
]

names = st.from_regex(r"[a-zλ*<][a-z0-9?!/#-]{0,6}", fullmatch=True).filter(
    lambda name: name not in ("nil", "true", "false")
)
atoms = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(INT_MIN, INT_MAX),
    st.floats(allow_nan=False, allow_infinity=False),
    # The printed form escapes nothing, so these two cannot be read back.
    st.text(st.characters(codec="utf-8", exclude_characters='"\\'), max_size=8),
    names.map(Symbol),
    names.map(Keyword),
    st.characters(codec="utf-8").map(Char),
    st.binary(max_size=4),
)
values = st.recursive(
    atoms,
    lambda inner: st.one_of(
        st.lists(inner, max_size=4).map(tuple),
        st.lists(inner, max_size=4).map(Vector),
        st.lists(st.tuples(inner, inner), max_size=3).map(Map.of),
    ),
    max_leaves=12,
)


@given(values)
def test_what_is_printed_reads_back(value):
    (back,) = read(show(value)).forms
    assert equal(back, value)


@given(values, values)
def test_order_keys_and_equality_agree(one, other):
    assert (sort_key(one) == sort_key(other)) == equal(one, other)
    assert (key_of(one) in {key_of(other)}) == equal(one, other)
    assert (sort_key(one) < sort_key(other)) + (sort_key(other) < sort_key(one)) <= 1


def test_any_text_is_read_or_refused_at_a_place_within_it():
    chance = random.Random(5)
    accepted = 0
    for _ in range(20_000):
        text = "".join(chance.choices(PIECES, k=chance.randint(1, 12)))
        try:
            read(text)
            accepted += 1
        except ReaderError as error:
            _, line, column = error.position
            assert 1 <= column <= len(text.split("\n")[line - 1]) + 1, text
    assert 500 < accepted < 19_500


@pytest.mark.parametrize("text", ["(a", "[a", "{a", '"a', "(a '", 'f"${(a', "#u8(", '#"a'])
def test_open_text_is_unfinished(text):
    with pytest.raises(ReaderError) as raised:
        read(text)
    assert raised.value.unfinished


@pytest.mark.parametrize("text", [")", "(a]", "{a}", 'f"${(a}"'])
def test_broken_text_is_not_unfinished(text):
    with pytest.raises(ReaderError) as raised:
        read(text)
    assert not raised.value.unfinished


def test_an_integer_longer_than_python_parses_is_refused():
    with pytest.raises(ReaderError, match="invalid integer"):
        read("9" * 5000)
    assert read("0" * 5000 + "7").forms == [7]


def test_lists_behave_as_tuples_however_they_were_built():
    chance = random.Random(1)
    pool = [(tuple(range(n)), tuple(range(n))) for n in (0, 31, 33, 80)]
    for step in range(4000):
        ours, model = chance.choice(pool[-6:] if step % 50 else pool)
        if model and chance.random() < 0.45:
            ours, model = cdr(ours), model[1:]
        else:
            ours, model = cons(step, ours), (step, *model)
        assert len(ours) == len(model)
        if model:
            at = chance.randrange(len(model))
            assert (ours[0], ours[at]) == (model[0], model[at])
        if step % 7 == 0:
            assert tuple(ours) == model
        pool.append((ours, model))
