"""Runs the emitter and CPython's compiler over a unit, and links the result to its constants."""

from __future__ import annotations

from types import CodeType

from ringfence.script.runtime.native import signature as qualified
from ringfence.script.sema import syntax as py
from ringfence.script.sema.emitter import Emitter
from ringfence.script.sema.nodes import Signature
from ringfence.script.sema.traces import FILENAME, LONGEST_NAME, Site
from ringfence.script.sema.values import Lambda

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ringfence.script.sema.nodes import Function
    from ringfence.script.sema.syntax import Expr, Statement
    from ringfence.script.sema.units import Unit

_LITERALS = (type(None), bool, int, float)


class Assembly:
    """One run of the emitter and of CPython's compiler."""

    not_guest_data = True

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.closures: dict[int, Function] = {}
        self._functions: list[tuple[str, int, Function]] = []
        self._constants: dict[int, str] = {}

    def constant(self, value: Any) -> Expr:
        if type(value) in _LITERALS:
            return py.literal(value)
        name = self._constants.get(id(value))
        if name is None:
            name = self._constants[id(value)] = f"k{len(self.unit.data)}"
            self.unit.globals[name] = value
            self.unit.data.append(value)
        return py.name(name)

    def add(self, function: Function) -> str:
        """Have `function` emitted, and give the name of its factory."""
        signature = function.signature
        traced = signature is not None and signature.label is not None
        position = signature.position if signature else self.unit.position
        site = self.unit.site(Site(position, signature=signature, traced=traced))
        self._functions.append((f"f{site}", site, function))
        # One that is inside a block with `inherit` must keep its barrier, and so its code.
        named = all(variable.name is not None for variable in function.free)
        if signature is not None and function.parent is not None and named:
            self.closures[site] = function
        return f"f{site}"

    def forwarder(
        self, run: Callable[..., Any], slots: tuple[str, ...], signature: Signature
    ) -> CodeType:
        """Code for a closure over `slots`, which passes their values and its arguments to `run`."""
        site = self.unit.site(Site(None, signature=signature))
        values = py.tuple_of(map(py.name, slots))
        body = [py.give(py.call(self.constant(run), [values, py.name("args")]))]
        inner = py.function("forwarder", [], "args", body, site)
        (factory,) = _compile([py.function("factory", slots, None, [inner], py.NOWHERE)])
        return _codes_in(factory)[0]

    def link(self, entry: Function, *, is_global: bool) -> CodeType:
        """Compile `entry` and all the lambdas in it, and return the code of `entry`."""
        self.add(entry)
        factories = []
        for name, site, function in self._functions:  # it grows as lambdas are met
            emitter = Emitter(self, function)
            factories.append(emitter.factory(name, site, is_global=is_global and function is entry))
        codes = {code.co_name: code for code in _compile(factories)}
        for name, _, function in self._functions[1:]:
            (inner,) = _codes_in(codes[name])
            named = inner.replace(
                co_name=(function.signature and function.signature.name) or "",
                co_qualname=qualified_name(function.signature),
            )
            consts = tuple([named if each is inner else each for each in codes[name].co_consts])
            self.unit.globals[name] = Lambda(
                codes[name].replace(co_consts=consts), self.unit.globals
            )
        return _codes_in(codes[self._functions[0][0]])[0]


def _compile(definitions: list[Statement]) -> list[CodeType]:
    return _codes_in(compile(py.module(definitions), FILENAME, "exec", dont_inherit=True))


def _codes_in(code: CodeType) -> list[CodeType]:
    return [each for each in code.co_consts if type(each) is CodeType]


def qualified_name(signature: Signature | None) -> str:
    if signature is None:
        return ""
    least = len(signature.fixed)
    name = (signature.name or "lambda")[:LONGEST_NAME]
    return qualified(name, least, least if signature.rest is None else None)
