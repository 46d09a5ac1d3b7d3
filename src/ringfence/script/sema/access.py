"""Emits reads and writes of variables: past barriers, into boxes, and through the journal."""

from __future__ import annotations

from ringfence.script.sema import operations
from ringfence.script.sema import syntax as py
from ringfence.script.sema.scopes import GLOBAL, UNSET, Box
from ringfence.script.sema.traces import Site

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ringfence.script.sema.assembly import Assembly
    from ringfence.script.sema.nodes import Use, Variable
    from ringfence.script.sema.syntax import Expr, Statement

    Block = list[Statement]

_NIL = py.literal(None)


class Access:
    not_guest_data = True

    def __init__(self, assembly: Assembly) -> None:
        self.module = assembly.unit.module
        self.constant = assembly.constant
        self.site = assembly.unit.site
        self._rt = self.constant(self.module.rt)

    def box(self, variable: Variable, value: Expr) -> Statement:
        born = py.attribute(self._rt, "journal")
        return py.assign(variable.slot, py.call(self.constant(Box), [value, born]))

    def _load(self, variable: Variable) -> Expr:
        slot = py.name(variable.slot)
        return py.attribute(slot, "value") if variable.boxed else slot

    def store(self, variable: Variable, value: Expr) -> Statement:
        if variable.boxed:
            return py.assign_attribute(py.name(variable.slot), "value", value)
        return py.assign(variable.slot, value)

    def _passes(self, step: Variable, name: str) -> Expr:
        """Whether the search for `name` goes past `step`: a barrier, or a variable not yet set."""
        if step.name is not None:
            return py.compare(self._load(step), "is", self.constant(UNSET))
        names = py.name(step.slot)
        return py.any_of([py.compare(names, "is", _NIL), py.compare(py.literal(name), "in", names)])

    def read(self, use: Use) -> Expr:
        steps = list(use.steps)
        if use.settled:
            value = self._load(steps.pop())
        else:
            self.module.peek(use.name)  # a built-in enters the table at its first mention
            value = py.name(GLOBAL + use.name, self.site(Site(use.position)))
        for step in reversed(steps):
            found = self._load(step)
            if step.name is None:
                args = [self.constant(self.module), py.literal(use.name)]
                site = self.site(Site(use.position))
                found = py.call(self.constant(operations.get_hidden), args, site)
            value = py.either(self._passes(step, use.name), value, found)
        return value

    def write(self, use: Use, value: Expr, out: Block) -> None:
        name = py.literal(use.name)
        site = self.site(Site(use.position))
        for step in use.steps:
            if step.name is None:
                store = [py.effect(py.call(self.constant(operations.set_hidden), [name], site))]
            else:
                store = [*self._remember(step), self.store(step, value)]
            if use.settled and step is use.steps[-1]:
                out += store
                return
            further: Block = []
            out.append(py.branch(py.negation(self._passes(step, use.name)), store, further))
            out = further
        out.append(py.effect(py.call(self.constant(self.module.set), [name, value], site)))

    def _remember(self, variable: Variable) -> Block:
        # A variable that no closure shares belongs to this call, and no block began since.
        if not variable.boxed:
            return []
        box, journal = py.name(variable.slot), py.attribute(self._rt, "journal")
        remember = py.effect(py.call(py.attribute(box, "remember"), [journal]))
        return [py.branch(py.compare(journal, "is not", py.attribute(box, "born")), [remember])]
