"""Maps and hashmaps, and the equality and order of values that their keys rest on."""

from __future__ import annotations

from ringfence.script.runtime.state import expect, spend
from ringfence.script.sema.values import Chain, Char, Keyword, Record, Symbol, Vector

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any, Self

# The types whose Python equality is Sema's, even against each other. Not bool or float, since
# Python has 1 == 1.0 == True.
PLAIN_KEYS = frozenset({int, str, Keyword, Symbol, Char, type(None)})
# Up to this size, copying a dict is quicker than updating a persistent map.
_SMALL = 32
_new = object.__new__
_BYTES_PER_ENTRY = 64
# This many items or characters are work enough to pay for separately.
_RUN = 4096
_SECONDS_PER_COMPARISON = 4e-8


def _paced(items: Any) -> Iterable[Any]:
    """`items`, paid for as they are taken."""
    if len(items) > _RUN:
        return _in_runs(items)
    spend(len(items))
    return items  # type: ignore[no-any-return]


def _in_runs(items: Any) -> Iterator[Any]:
    for count, item in enumerate(items):
        if count % _RUN == 0:
            spend(_RUN, 8 * _RUN)
        yield item


class Key:
    """Any other value, made fit to be a key of a Python dict."""

    __slots__ = ("_hash", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        self._hash = _hash(value)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return type(other) is Key and (self.value is other.value or equal(self.value, other.value))


def key_of(value: Any) -> Any:
    """What stands for `value` in a Python dict or set."""
    return value if type(value) in PLAIN_KEYS else Key(value)


class Map:
    """A sorted map. `data` maps `key_of(key)` to the value, and must never be changed."""

    __slots__ = ("_entries", "data")
    type_name = "map"

    def __init__(self, data: Any) -> None:
        self.data = data
        self._entries: tuple[tuple[Any, Any], ...] | None = None

    @classmethod
    def of(cls, pairs: Iterable[tuple[Any, Any]]) -> Self:
        return cls({key if type(key) in PLAIN_KEYS else Key(key): value for key, value in pairs})

    @classmethod
    def with_keywords(cls, fields: dict[str, Any]) -> Self:
        """The map whose keys are the keywords with these names."""
        return cls({Keyword(name): value for name, value in fields.items()})

    def __len__(self) -> int:
        return len(self.data)

    def __contains__(self, key: Any) -> bool:
        return (key if type(key) in PLAIN_KEYS else Key(key)) in self.data

    def get(self, key: Any, default: Any = None) -> Any:
        return self.data.get(key if type(key) in PLAIN_KEYS else Key(key), default)

    def set(self, key: Any, value: Any) -> Self:
        """A copy with one more entry, in nearly constant time."""
        if type(key) not in PLAIN_KEYS:
            key = Key(key)
        data = self.data
        if type(data) is not dict:
            data = data.set(key, value)
        elif len(data) < _SMALL:
            data = data.copy()
            data[key] = value
        else:
            data = self._persistent().set(key, value)
        made = _new(type(self))  # twice as quick as calling the class
        made.data, made._entries = data, None
        return made

    def remove(self, key: Any) -> Self:
        """A copy without `key`."""
        key = key_of(key)
        if key not in self.data:
            return self
        if len(self.data) > _SMALL:
            return type(self)(self._persistent().delete(key))
        data = dict(self.data.items())
        del data[key]
        return type(self)(data)

    def entries(self) -> tuple[tuple[Any, Any], ...]:
        """The keys and values, in key order. As it stands, this is a Sema list of lists."""
        if self._entries is None:
            data = self.data
            spend(0, _BYTES_PER_ENTRY * len(data))
            pairs = [(k.value if type(k) is Key else k, v) for k, v in _paced(data.items())]
            is_plain = set(map(type, data)) in ({str}, {int})
            ranks = []
            for key, _ in _paced(pairs):
                ranks.append(key if is_plain else sort_key(key))
            if len(pairs) > _RUN:  # sorting cannot be interrupted
                comparisons = len(pairs) * len(pairs).bit_length() * (1 if is_plain else 4)
                expect(comparisons * _SECONDS_PER_COMPARISON)
            order = sorted(range(len(pairs)), key=ranks.__getitem__)
            self._entries = tuple([pairs[at] for at in order])
        return self._entries

    def _persistent(self) -> Any:
        if type(self.data) is dict:
            import immutables

            spend(len(self.data), _BYTES_PER_ENTRY * len(self.data))
            expect(len(self.data) * 16 * _SECONDS_PER_COMPARISON)
            self.data = immutables.Map(self.data)
        return self.data


class HashMap(Map):
    """A hashmap. It differs from a map in type alone."""

    __slots__ = ()
    type_name = "hashmap"


MAPS = (Map, HashMap)
_ATOMS = PLAIN_KEYS | {bool, bytes}
_ABSENT = object()


def equal(one: Any, other: Any) -> bool:
    """Sema's `equal?`."""
    kind = type(one)
    if kind in _ATOMS:
        if (kind is str or kind is bytes) and len(one) > _RUN:
            spend(len(one) >> 10)
        return kind is type(other) and one == other
    if kind is Chain or type(other) is Chain:
        if kind not in (tuple, Chain) or type(other) not in (tuple, Chain):
            return False
    elif kind is not type(other):
        return False
    if kind is float:
        return one.hex() == other.hex()  # type: ignore[no-any-return]
    if kind is Record:
        return one.tag == other.tag and equal(one.fields, other.fields)
    if kind is tuple or kind is Vector or kind is Chain:
        if len(one) != len(other):
            return False
        for mine, theirs in zip(_paced(one), other, strict=True):  # noqa: SIM110 - fewer frames
            if not equal(mine, theirs):
                return False
        return True
    if kind is Map or kind is HashMap:
        if len(one) != len(other):
            return False
        for key, mine in _paced(one.data.items()):
            if not equal(mine, other.data.get(key, _ABSENT)):
                return False
        return True
    return False


def _hash(value: Any) -> int:
    kind = type(value)
    if kind is float:
        return hash(value) if value == value else 0
    if kind is tuple or kind is Vector or kind is Chain:
        return hash(tuple([hash(x) if type(x) in _ATOMS else _hash(x) for x in _paced(value)]))
    if kind is Record:
        return hash((value.tag, _hash(value.fields)))
    if kind is Map or kind is HashMap:
        return hash(sum([hash((key, _hash(each))) for key, each in _paced(value.data.items())]))
    return hash(value)


_RANKS: dict[type, int] = {
    type(None): 0,
    bool: 1,
    int: 2,
    float: 3,
    Char: 4,
    str: 5,
    Symbol: 6,
    Keyword: 7,
    tuple: 8,
    Chain: 8,
    Vector: 9,
    Map: 10,
    HashMap: 11,
    Record: 12,
    bytes: 13,
}


class _Long:
    """A long text in a sort key. Python would compare it any number of times without a pause."""

    __slots__ = ("text",)

    def __init__(self, text: Any) -> None:
        self.text = text

    def _paid_for(self, other: Any) -> Any:
        spend(len(self.text) >> 10)
        return other.text if type(other) is _Long else other

    def __eq__(self, other: object) -> Any:
        return self.text == self._paid_for(other)

    def __lt__(self, other: object) -> Any:
        return self.text < self._paid_for(other)

    def __gt__(self, other: object) -> Any:
        return self.text > self._paid_for(other)


def sort_key(value: Any) -> tuple[Any, ...]:
    """A Python value that sorts as `value` does in Sema. NaN follows every other float."""
    kind = type(value)
    rank = _RANKS.get(kind, len(_RANKS))
    if kind is int or kind is bool:
        return rank, value
    if kind is Keyword or kind is Symbol or kind is Char:
        kind, value = str, value.name
    if kind is str or kind is bytes:
        return rank, value if len(value) <= _RUN else _Long(value)
    if kind is float:
        return (rank, 0, value, str(value)[0] != "-") if value == value else (rank, 1)
    if kind is tuple or kind is Vector or kind is Chain:
        spend(0, 64 * len(value))
        parts: list[Any] = [rank]
        for item in _paced(value):
            parts.append(sort_key(item))
        return tuple(parts)
    if kind is Map or kind is HashMap:
        return rank, sort_key(value.entries())
    if kind is Record:
        return rank, sort_key(value.tag), sort_key(value.fields)
    return (rank,)
