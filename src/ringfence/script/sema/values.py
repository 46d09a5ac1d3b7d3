"""Sema's values, as Python holds them. All are immutable. Test types with `type(x) is`.

nil, bool, int, float, string and bytevector are None, bool, int, float, str and bytes. A list is
a plain tuple or, when long, perhaps a `Chain`. A lambda is a Python function, and a native is a
`BoundNative`. Maps are in `maps`. A Python list is never a value: see `calls`.
"""

from __future__ import annotations

from _thread import allocate_lock
from _weakref import _remove_dead_weakref, ref  # type: ignore[attr-defined]

from ringfence.script.runtime.state import BoundNative, expect, remember, spend

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FunctionType
    from typing import Any, ClassVar, Self

    Lambda = FunctionType
else:
    Lambda = type(lambda: None)

INT_MIN, INT_MAX = -(1 << 63), (1 << 63) - 1
# Up to this length, copying a tuple is quicker than making a link.
SHORT = 32
_LINKS_PER_LOOK = 4096  # at the clock

_interning = allocate_lock()


def wrap(number: int) -> int:
    """`number` as a signed 64-bit integer."""
    if INT_MIN <= number <= INT_MAX:
        return number
    return ((number - INT_MIN) & 0xFFFF_FFFF_FFFF_FFFF) + INT_MIN


class _Interned:
    """One object for each name while it is in use, so that identity is equality."""

    __slots__ = ("__weakref__", "name")
    _table: ClassVar[dict[str, Any]]
    name: str

    def __new__(cls, name: str) -> Self:
        table = cls._table
        found: Self | None = (known := table.get(name)) and known()
        if found is None:
            with _interning:
                found = (known := table.get(name)) and known()
                if found is None:
                    found = object.__new__(cls)
                    object.__setattr__(found, "name", name)
                    table[name] = ref(found, lambda _: _remove_dead_weakref(table, name))
        return found

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a {type(self).__name__} cannot be changed")

    def __sizeof__(self) -> int:
        return 400  # with its entry in the table, for the memory census

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self.name,)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def __str__(self) -> str:
        return self.name


class Symbol(_Interned):
    """A Sema symbol, such as `abc`."""

    __slots__ = ()
    _table: ClassVar[dict[str, Any]] = {}


class Keyword(_Interned):
    """A Sema keyword, such as `:abc`. Its `name` has no colon."""

    __slots__ = ()
    _table: ClassVar[dict[str, Any]] = {}

    def __str__(self) -> str:
        return ":" + self.name

    def __call__(self, *args: Any) -> Any:
        if len(args) == 1 and getattr(args[0], "type_name", "") in ("map", "hashmap"):
            return args[0].data.get(self)
        from ringfence.script.sema.errors import arity_error, type_error

        if len(args) != 1:
            raise arity_error(str(self), "1", len(args))
        raise type_error("map or hashmap", args[0])


class Char(_Interned):
    """A character. Its `name` is a string of length one."""

    __slots__ = ()
    _table: ClassVar[dict[str, Any]] = {}


class Vector(tuple["Any", ...]):
    """A vector. Slicing or adding gives a plain tuple, which is a list."""

    __slots__ = ()


class Chain:
    """A list of more than `SHORT` items, made by `cons` or `cdr` in constant time.

    It is either a link (`head`, then the list `tail`) or a view (the last `size` items of `flat`).
    """

    __slots__ = ("flat", "head", "size", "tail")

    def __init__(self, head: Any, tail: Any, size: int, flat: tuple[Any, ...] = ()) -> None:
        self.head = head
        self.tail = tail
        self.size = size
        self.flat = flat

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[Any]:
        return iter(self.items())

    def __getitem__(self, index: Any) -> Any:
        if type(index) is not int or not 0 <= index < self.size:
            return self.items()[index]
        node: Any = self
        if index < SHORT:
            while index and type(node) is Chain and node.tail is not None:
                node, index = node.tail, index - 1
            if type(node) is tuple:
                return node[index]
            if index == 0:
                return node.head
        return (node.flat or node.items())[index - node.size]

    def items(self) -> tuple[Any, ...]:
        """The items. The chain becomes a view of them, so that asking again is free."""
        if len(self.flat) != self.size:
            spend(self.size >> 4, 16 * self.size)
            front = []
            node: Any = self
            while type(node) is Chain and node.tail is not None:
                front.append(node.head)
                node = node.tail
                if not len(front) % _LINKS_PER_LOOK:
                    expect(0)
            front += node if type(node) is tuple else node.flat[-node.size :]
            # On an outer chain, the items are the block's memory, and must go when it ends.
            remember(self, "flat")
            remember(self, "tail")
            self.flat, self.tail = tuple(front), None
        return self.flat


LISTS = (tuple, Chain)
SEQUENCES = (tuple, Vector, Chain)


def cons(head: Any, tail: tuple[Any, ...] | Chain) -> tuple[Any, ...] | Chain:
    """The list `tail` with `head` in front."""
    if type(tail) is Chain:
        return Chain(head, tail, tail.size + 1)
    if len(tail) < SHORT:
        return (head, *tail)
    return Chain(head, tail, len(tail) + 1)


def cdr(items: Any) -> Any:
    """The list `items` without its first item."""
    if type(items) is tuple:
        flat, size = items, len(items) - 1
        if size <= SHORT:
            return items[1:]
    elif items.tail is not None:
        return items.tail
    else:
        flat, size = items.flat, items.size - 1
        if size <= SHORT:
            return flat[-size:]
    return Chain(flat[-size], None, size, flat)


class Record:
    """An instance of a `define-record-type`."""

    __slots__ = ("fields", "tag")

    def __init__(self, tag: str, fields: tuple[Any, ...]) -> None:
        self.tag = tag
        self.fields = fields


class Opaque:
    """A value that equals nothing and prints as `describe()`. The LLM values derive from it."""

    __slots__ = ()
    type_name: ClassVar[str]

    def describe(self) -> str:
        return f"<{self.type_name}>"

    def parts(self) -> tuple[Any, ...]:
        """The values inside that may hold code, so that a block can confine it as it leaves."""
        return ()

    def with_parts(self, parts: tuple[Any, ...]) -> Opaque:
        """A copy that holds `parts` instead."""
        return self


class Promise(Opaque):
    """The result of `delay`. `thunk` is None once it is forced."""

    __slots__ = ("born", "thunk", "value")
    type_name = "promise"

    def __init__(self, thunk: Any, born: object, value: Any = None) -> None:
        self.thunk = thunk
        self.born = born
        self.value = value

    def describe(self) -> str:
        return "<promise (forced)>" if self.thunk is None else "<promise>"


class Macro(Opaque):
    """The result of `defmacro`. It has no scope of its own: its body runs in the caller's."""

    __slots__ = ("body", "closure", "compiling", "expander", "name", "params", "source")
    type_name = "macro"

    def __init__(self, name: str, params: Any, body: tuple[Any, ...], source: Any) -> None:
        self.name = name
        self.params = params
        self.body = body
        self.source = source
        # Its body, compiled for the global scope and for a local one.
        self.expander: Any = None
        self.closure: Any = None
        self.compiling = False

    def describe(self) -> str:
        return f"<macro {self.name}>"


FUNCTIONS = (Lambda, BoundNative)

_TYPE_NAMES: dict[type, str] = {
    type(None): "nil",
    bool: "bool",
    int: "int",
    float: "float",
    str: "string",
    Symbol: "symbol",
    Keyword: "keyword",
    Char: "char",
    tuple: "list",
    Chain: "list",
    Vector: "vector",
    bytes: "bytevector",
    Record: "record",
    Lambda: "lambda",
    BoundNative: "native-fn",
}


def type_name(value: Any) -> str:
    """The name that errors and `type` use."""
    return _TYPE_NAMES.get(type(value)) or getattr(value, "type_name", "host-object")


def function_name(function: Any) -> str | None:
    """The name of a native or a lambda; None if it is anonymous."""
    if type(function) is BoundNative:
        return function.native.name  # type: ignore[attr-defined,no-any-return]
    return function.__name__ or None
