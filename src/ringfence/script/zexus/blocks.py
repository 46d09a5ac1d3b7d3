"""`sandbox { }` in Zexus: its options, and which outer names its body sees."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ringfence.script.runtime.block import Block, Dialect, barred_by
from ringfence.script.runtime.block_policy import BARE, SandboxPolicy, choose, matching_entry
from ringfence.script.runtime.errors import GuestError
from ringfence.script.runtime.state import Runtime
from ringfence.script.zexus.boundary import export, to_python
from ringfence.script.zexus.values import UNSET, wrong_type

_DIALECT = Dialect('sandbox(allow = ["%s"])', export, keywords=("print", "print_if"))


def enter(
    rt: Runtime, builtin: Callable[[str], Any], body: Callable[..., Any], first: Any, options: Any
) -> Any:
    """Run a block. `first` is its positional argument: a policy's name, or a map of options."""
    if first is UNSET and options is None:
        return Block(rt, BARE, _DIALECT).run(body)
    if type(first) is str:
        first = {"policy": first}
    elif first is UNSET:
        first = {}
    elif type(first) is not dict:
        raise wrong_type("sandbox", "a policy's name or options, such as timeout = 2", first)
    for key in first:
        if type(key) is not str:
            raise wrong_type("sandbox", "an option's name", key)
        if key in (options or ()):
            raise GuestError(f"the option '{key}' is given twice")
    policy = choose(rt.policies, to_python(rt, first | (options or {})))
    sight = Sight(policy, builtin) if hides_names(policy) else None
    return Block(rt, policy, _DIALECT).run(lambda: body(sight))


def hides_names(policy: SandboxPolicy) -> bool:
    return policy.inherit is not None or bool(policy.deny)


class Sight(dict[str, bool]):
    """For each name, whether a block's body may see the binding outside."""

    def __init__(self, policy: SandboxPolicy, builtin: Callable[[str], Any]) -> None:
        self.policy = policy
        self.builtin = builtin

    def __missing__(self, name: str) -> bool:
        inherit = self.policy.inherit
        seen = (inherit is None or name in inherit) and matching_entry(self.policy, name) is None
        self[name] = seen
        return seen

    def instead(self, name: str) -> Any:
        """What a name means when the outer binding is out of sight: a builtin, or an error."""
        if (builtin := self.builtin(name)) is not None:
            return builtin
        raise barred_by(self.policy, name) or GuestError(
            f"unknown name '{name}'. The block sees only the outer names in its inherit list",
            "unbound",
        )
