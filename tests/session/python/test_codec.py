"""The decoder gives data or `NotData`, whatever a guest sends."""

import contextlib
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringfence.session.python.codec import MAX_DEPTH, NotData, decode, encode

atoms = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), st.text(), st.binary(),
    st.dates(), st.datetimes(), st.times(), st.timedeltas(), st.complex_numbers(allow_nan=False),
)  # fmt: skip
values = st.recursive(
    atoms,
    lambda inner: (
        st.lists(inner) | st.tuples(inner) | st.sets(atoms) | st.dictionaries(atoms, inner)
    ),
    max_leaves=10,
)


@given(values)
def test_round_trip(value):
    back = decode(encode(value))
    assert back == value and type(back) is type(value)


@settings(max_examples=300)
@given(values, st.lists(st.tuples(st.integers(0, 999), st.binary(max_size=2)), max_size=3))
def test_damaged_data_is_refused_or_is_data(value, damage):
    data = bytearray(encode(value))
    for at, patch in damage:
        data[at % len(data) : at % len(data) + 1] = patch or b"l"
    with contextlib.suppress(NotData):
        assert encode(decode(bytes(data)))


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"NN",
        struct.pack("<cI", b"l", 1) * (MAX_DEPTH + 1) + b"N",
        struct.pack("<cI", b"l", 0xFFFFFFFF),
        struct.pack("<cI", b"o", 1) + b"N",
        b"s" + encode([n * (2**61 - 1) for n in range(100_000)])[1:],
    ],
    ids=["empty", "two values", "deep", "long", "stand-in", "colliding keys"],
)
def test_hostile_data(data):
    with pytest.raises(NotData):
        decode(data)
