"""The tree between analysis and emission, and the resolver that ties its names to variables."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from ringfence.script.sema.reader import Position

NEVER = float("inf")


class Variable:
    """A local variable. `first` and `ready` are moments in the order of the source.

    Closures copy the variables that they capture. One that can change after that, or that may not
    be defined yet, lives in a `Box`.
    """

    __slots__ = ("captured", "first", "function", "maybe", "name", "ready", "slot", "writes")

    def __init__(self, name: str | None, slot: str, function: Function, first: int) -> None:
        self.name = name
        self.slot = slot
        self.function = function
        self.first = first  # its first definition
        self.ready = NEVER  # its first definition that is sure to run
        self.writes = 0
        self.captured = False
        self.maybe = False  # some use must check whether it is defined

    @property
    def boxed(self) -> bool:
        return self.captured and (self.maybe or self.writes > 1)


class Lexical:
    """A scope in the source. The outermost stands for whatever the code is run in."""

    __slots__ = ("barrier", "branches", "declared", "function", "live", "names", "parent", "shared")

    def __init__(self, parent: Lexical | None, function: Function, branches: int) -> None:
        self.parent = parent
        self.function = function
        self.branches = branches
        self.names: dict[str, Variable] = {}
        self.declared: set[str] = set()
        self.shared = False  # definitions belong to the parent
        self.live: Variable | None = None  # on the dynamic route, holds the `Scope`
        self.barrier: Variable | None = None  # in a block, holds the names that it inherits

    def owner(self) -> Lexical:
        scope = self
        while scope.shared and scope.parent is not None:
            scope = scope.parent
        return scope

    def is_within(self, name: str) -> bool:
        """Whether this scope belongs to the function called `name`."""
        return self.function.signature is not None and self.function.signature.name == name

    def declares(self, name: str) -> bool:
        scope: Lexical | None = self
        while scope is not None and name not in scope.declared:
            scope = scope.parent
        return scope is not None


class Node:
    __slots__ = ()


class Const(Node):
    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


class Local(Node):
    """A variable of the compiler's own."""

    __slots__ = ("variable",)

    def __init__(self, variable: Variable) -> None:
        self.variable = variable


class Use(Node):
    """A name that is read or, given a `value`, set.

    Once resolved, `steps` lists the variables to try, nearest first, and the barriers on the way.
    If it is not `settled` by the last of them, the name is global.
    """

    __slots__ = ("moment", "name", "position", "scope", "settled", "steps", "value")

    def __init__(
        self, name: str, scope: Lexical, moment: int, position: Position | None, value: Node | None
    ) -> None:
        self.name = name
        self.scope = scope
        self.moment = moment
        self.position = position
        self.value = value
        self.steps: list[Variable] = []
        self.settled = False

    def resolve(self) -> None:
        function = self.scope.function
        scope: Lexical | None = self.scope
        while scope is not None and not self.settled:
            variable = scope.names.get(self.name)
            if variable is not None:
                self.settled = variable.ready < self.moment
                not_yet = variable.function is function and variable.first == variable.ready
                if self.settled or not not_yet:
                    variable.maybe |= not self.settled
                    variable.writes += 2 * (self.value is not None)
                    self.steps.append(function.capture(variable))
            if scope.barrier is not None and not self.settled:
                self.steps.append(function.capture(scope.barrier))
            scope = scope.parent


class Bind(Node):
    """Gives a variable a value, and is nil."""

    __slots__ = ("value", "variable")

    def __init__(self, variable: Variable, value: Node) -> None:
        self.variable = variable
        self.value = value


class Enter(Node):
    """Prepares the variables of a scope, afresh each time that it runs."""

    __slots__ = ("scope",)

    def __init__(self, scope: Lexical) -> None:
        self.scope = scope


class Sequential(Node):
    __slots__ = ("nodes",)

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = nodes or [NIL]


class Choice(Node):
    __slots__ = ("clauses", "otherwise")

    def __init__(self, clauses: Sequence[tuple[Node, Node]], otherwise: Node) -> None:
        self.clauses = clauses
        self.otherwise = otherwise


class Logic(Node):
    """`and` or `or`, of at least one part."""

    __slots__ = ("is_and", "parts")

    def __init__(self, is_and: bool, parts: Sequence[Node]) -> None:
        self.is_and = is_and
        self.parts = parts


class Loop(Node):
    """Runs `body` for as long as the truth of `test` is `wanted`, and is nil."""

    __slots__ = ("body", "test", "wanted")

    def __init__(self, test: Node, wanted: bool, body: Node) -> None:
        self.test = test
        self.wanted = wanted
        self.body = body


class Try(Node):
    __slots__ = ("body", "caught", "handler")

    def __init__(self, body: Node, caught: Variable, handler: Node) -> None:
        self.body = body
        self.caught = caught
        self.handler = handler


class Call(Node):
    """A call of a guest value. One that is `inward` enters a function written right there."""

    __slots__ = ("args", "head", "inward", "position")

    def __init__(
        self, head: Node, args: Sequence[Node], position: Position | None, inward: bool = False
    ) -> None:
        self.head = head
        self.args = args
        self.position = position
        self.inward = inward


class Operation(Node):
    """A call of one of our own Python functions."""

    __slots__ = ("args", "function", "position")

    def __init__(
        self, function: Callable[..., Any], args: Sequence[Node], position: Position | None = None
    ) -> None:
        self.function = function
        self.args = args
        self.position = position


class Gather(Node):
    """A tuple of `items` or, given `keys`, a dict."""

    __slots__ = ("items", "keys")

    def __init__(self, items: Sequence[Node], keys: Sequence[Any] | None = None) -> None:
        self.items = items
        self.keys = keys


class Signature:
    """A lambda as it was written. `label` is its name in traces; None keeps it out of them."""

    __slots__ = ("body", "fixed", "label", "name", "names_itself", "position", "rest")

    def __init__(
        self,
        name: str | None,
        fixed: Sequence[Any],
        rest: Any,
        body: Sequence[Any],
        position: Position | None,
    ) -> None:
        self.name = name
        self.label: str | None = name or "<lambda>"
        self.names_itself = name is not None
        self.fixed = fixed
        self.rest = rest
        self.body = body
        self.position = position


class Function(Node):
    """A lambda. Without a `signature` it is a piece of code that the compiler set apart."""

    __slots__ = ("blocks", "body", "free", "itself", "parameters", "parent", "signature")

    def __init__(self, parent: Function | None, signature: Signature | None) -> None:
        self.parent = parent
        self.signature = signature
        self.parameters: list[Variable] = []
        self.itself: Variable | None = None
        self.free: dict[Variable, None] = {}
        self.blocks = 0
        self.body: Node = NIL

    def capture(self, variable: Variable) -> Variable:
        """Make `variable` reachable from this function."""
        function: Function | None = self
        while function is not None and function is not variable.function:
            variable.captured = True
            function.free[variable] = None
            function = function.parent
        return variable


NIL = Const(None)
TRUE = Const(True)
