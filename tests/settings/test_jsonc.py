import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ringfence.settings import jsonc

DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4),
    max_leaves=12,
)


@given(DATA, st.sampled_from([None, 2, "\t"]), st.booleans())
def test_plain_json_reads_as_the_standard_library_reads_it(data, indent, ascii_only):
    text = json.dumps(data, indent=indent, ensure_ascii=ascii_only)
    assert jsonc.parse(text).value == json.loads(text)


def test_comments_and_trailing_commas_count_only_outside_text():
    text = '// a\n{/* " */ "u": "http://x/*y*/#,]", # b\r"l": [1, "\\\\",],} // c'
    assert jsonc.parse(text).value == {"u": "http://x/*y*/#,]", "l": [1, "\\"]}


def test_mangled_text_is_refused_or_agrees_with_the_standard_library():
    rng = random.Random(1)
    sample = '{"a": [1, -2.5e3, true, null], "b": {"c": "x\\"\\u00e9\\\\"}, "d": []}'
    accepted = 0
    for _ in range(5000):
        chars = list(sample)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(chars))
            chars[at : at + rng.randint(0, 1)] = rng.choice(["", *'{}[]",:\\/*#\n-.e0²\0'])
        text = "".join(chars)
        try:
            expected = json.loads(text)
        except ValueError:
            try:
                jsonc.parse(text)
            except jsonc.Malformed as error:
                assert 0 <= error.position <= len(text)
        else:
            accepted += 1
            assert jsonc.parse(text).value == expected
    assert accepted > 100


def test_nesting_has_a_limit():
    assert jsonc.parse("[" * jsonc.MAX_DEPTH + "]" * jsonc.MAX_DEPTH)
    with pytest.raises(jsonc.Malformed, match="nested more than 100"):
        jsonc.parse("[" * 500_000)
