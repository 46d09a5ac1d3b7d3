"""Which variable each name means.

Zexus decides that as it runs: a `let` in a branch binds only if the branch is taken, and an
assignment makes a variable only if it finds none. So a name resolves to a *route*: the places to
try, nearest first, ending at the first that is sure to be bound. Most routes have one stop. A
binding is never removed, so what is sure where a function is made is sure whenever it runs.
"""

from __future__ import annotations

from collections.abc import Container, Iterable

from ringfence.script.zexus import syntax as s
from ringfence.script.zexus.cursor import OUTSIDE_CORE, outside_core
from ringfence.script.zexus.syntax import BadSource, Body, Node

# The options with which a block may hide outer names.
_HIDING = ("inherit", "deny", "policy")


def global_slot(name: str) -> str:
    """The Python name of a global. The `$` keeps guests' names apart from the compiler's."""
    return f"${name}"


class Variable:
    def __init__(self, name: str, scope: Scope) -> None:
        self.name = name
        self.scope = scope
        self.is_global = scope.parent is None
        self.slot = global_slot(name) if self.is_global else f"{name}${scope.number}"
        self.flag = self.slot + "!"  # holds whether it is a constant now
        self.may_be_constant = self.is_global
        self.is_assigned = False
        self.is_probed = False  # read where it may be unbound
        self.is_boxed = False  # kept in a list, so that a block can undo an inner function's write


class Scope:
    """A module, a function, a sandbox block, or a `catch`, which runs in its `home`'s frame."""

    def __init__(self, parent: Scope | None, number: int, *, is_catch: bool, hides: bool) -> None:
        self.parent = parent
        self.number = number
        self.home: Scope = parent.home if parent is not None and is_catch else self
        self.gate = f"sees#{number}" if hides else None  # holds which outer names it may see
        self.variables: dict[str, Variable] = {}
        self.sure: dict[str, None] = {}
        self.is_captured = False

    def variable(self, name: str) -> Variable:
        if name not in self.variables:
            self.variables[name] = Variable(name, self)
        return self.variables[name]


class Route:
    """`stops` are variables that may be unbound, and gates. `last` is sure, or else global."""

    def __init__(self, stops: list[Variable | str], last: Variable, is_sure: bool) -> None:
        self.stops = stops
        self.last = last
        self.is_sure = is_sure


class Resolution:
    """The scopes and routes of one text, by the `id` of their nodes."""

    def __init__(self, body: Body, bound: Container[str]) -> None:
        """`bound` holds the slots of the globals that earlier texts defined."""
        self.scopes: dict[int, Scope] = {}
        self.routes: dict[int, Route] = {}
        self.exports: list[str] = []
        self.recovers = False
        self.module = self._scope = Scope(None, 0, is_catch=False, hides=False)
        self._bound = bound
        self._defined: set[str] = set()
        self._imports_all = False
        self._suspects: list[s.Name] = []
        self._collect(body, self.module)
        self._body(body)
        for name in self._suspects:
            known = name.name in self._defined or global_slot(name.name) in bound
            if not (known or self._imports_all):
                raise BadSource(outside_core(name.name), name.at)

    def _collect(self, body: Body, scope: Scope) -> None:
        """Give `scope` a variable for each name that `body` may bind in it."""
        pending = list(body)
        while pending:
            node = pending.pop()
            names, constant = _declared(node)
            for name in names:
                scope.variable(name).may_be_constant |= constant
                self._defined.add(name)
            if isinstance(node, s.Assign) and isinstance(node.target, s.Name):
                route = self._route(node.target.name)
                if not route.is_sure or any(isinstance(stop, str) for stop in route.stops):
                    scope.variable(node.target.name)
                    self._defined.add(node.target.name)
            elif isinstance(node, s.Use) and node.names is None and node.alias is None:
                self._imports_all = True
                for name in _mentioned(body):
                    scope.variable(name)
            elif isinstance(node, s.Name) and node.name == "eval_file":
                self._imports_all = True
            pending += _in_same_scope(node)

    def _route(self, name: str) -> Route:
        stops: list[Variable | str] = []
        scope = self._scope
        while scope.parent is not None:
            if name in scope.sure:
                return Route(stops, scope.variables[name], True)
            if name in scope.variables:
                stops.append(scope.variables[name])
            if scope.gate is not None:
                stops.append(scope.gate)
            scope = scope.parent
        return Route(stops, scope.variable(name), name in scope.sure)

    def _name(self, node: s.Name, *, assigns: bool = False) -> None:
        route = self.routes[id(node)] = self._route(node.name)
        for stop in (*route.stops, route.last):
            if isinstance(stop, Variable):
                is_outer = stop.scope.home is not self._scope.home
                stop.scope.is_captured |= is_outer
                stop.is_probed |= stop is not route.last
                stop.is_assigned |= assigns
                stop.is_boxed |= assigns and is_outer and not stop.is_global

    def _bind(self, names: Iterable[str]) -> None:
        self._scope.sure.update(dict.fromkeys(names))

    def _body(self, body: Body, names: Iterable[str] = ()) -> None:
        """Resolve what may not run, or not to its end: nothing that it binds stays sure."""
        sure = self._scope.sure
        count = len(sure)
        self._bind(names)
        for node in body:
            self._visit(node)
        while len(sure) > count:
            sure.popitem()

    def _inner(self, node: Node, body: Body, names: list[str], *, hides: bool = False) -> None:
        outer, number = self._scope, len(self.scopes) + 1
        scope = Scope(outer, number, is_catch=isinstance(node, s.Try), hides=hides)
        self._scope = self.scopes[id(node)] = scope
        for name in names:
            scope.variable(name)
        self._defined.update(names)
        self._bind(names)
        self._collect(body, scope)
        self._body(body)
        self._scope = outer

    def _visit(self, node: Node) -> None:
        if isinstance(node, s.Name):
            self._name(node)
        elif isinstance(node, s.Chained):
            self._chain(node)
        elif isinstance(node, s.Assign) and isinstance(node.target, s.Name):
            self._name(node.target, assigns=True)
            self._visit(node.value)
        elif isinstance(node, s.Function):
            self._inner(node, node.body, node.parameters)
        elif isinstance(node, s.Block):
            for each in _in_same_scope(node):
                self._visit(each)
            self._inner(node, node.body, [], hides=_may_hide(node))
        elif not self._control(node):
            names, _ = _declared(node)
            if isinstance(node, s.Let) and isinstance(node.value, (s.Function, s.Record)):
                self._bind(names)  # it cannot be called before it is bound
            for child in s.children(node):
                self._visit(child)
            self._bind(names)
            self.recovers |= isinstance(node, s.Recover)
            if isinstance(node, s.Export):
                self.exports += node.names

    def _chain(self, node: Node) -> None:
        links = []
        while isinstance(node, s.Chained):
            links.append(node)
            node = node.left
        self._visit(node)
        if isinstance(node, s.Name) and node.name in OUTSIDE_CORE and type(links[-1]) is s.Call:
            self._suspects.append(node)
        for link in reversed(links):
            self._body([child for child in s.children(link) if child is not link.left])

    def _control(self, node: Node) -> bool:
        if isinstance(node, s.If):
            for branch in node.branches:
                self._body([branch.test, *branch.body])
            self._body(node.otherwise)
        elif isinstance(node, s.While):
            self._body([node.test, *node.body])
        elif isinstance(node, s.For):
            self._visit(node.items)
            self._body(node.body, node.names)
        elif isinstance(node, s.Match):
            self._visit(node.subject)
            for arm in node.arms:
                self._pattern(arm.test)
                self._body(arm.body, s.pattern_names(arm.test))
        elif isinstance(node, s.Try):
            self._body(node.body)
            if node.handler is not None:
                self._inner(node, node.handler, [node.name] if node.name else [])
            self._body(node.cleanup or [])
        else:
            return False
        return True

    def _pattern(self, pattern: Node) -> None:
        if isinstance(pattern, s.Shape):
            self._name(pattern.constructor)
            for part in pattern.parts:
                self._pattern(part)


def _declared(node: Node) -> tuple[list[str], bool]:
    """The names that `node` itself declares, and whether they are constants."""
    if isinstance(node, s.Let):
        return [node.name], node.constant
    if isinstance(node, s.Unpack):
        return node.names, node.constant
    if isinstance(node, s.For):
        return node.names, False
    if isinstance(node, s.Match):
        return [name for arm in node.arms for name in s.pattern_names(arm.test)], False
    if isinstance(node, s.Use):
        return [node.alias] if node.alias else [local for _, local in node.names or ()], False
    return [], False


def _in_same_scope(node: Node) -> list[Node]:
    if isinstance(node, s.Function):
        return []
    if isinstance(node, s.Block):
        return [part for part in (node.policy, node.options) if part is not None]
    if isinstance(node, s.Try):
        return [*node.body, *(node.cleanup or ())]
    return list(s.children(node))


def _mentioned(body: Body) -> Iterable[str]:
    pending = list(body)
    while pending:
        node = pending.pop()
        if isinstance(node, s.Name):
            yield node.name
        pending += s.children(node)


def _may_hide(block: s.Block) -> bool:
    keys = block.options.items[::2] if block.options else []
    return block.policy is not None or any(
        isinstance(key, s.Literal) and key.value in _HIDING for key in keys
    )
