"""The host's functions and objects that a guest may call, each checked at the call."""

from __future__ import annotations

import inspect
import keyword
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any

from ringfence.policy.caps import Caps
from ringfence.policy.errors import UsageError
from ringfence.policy.proxy import HostProxy, method_of
from ringfence.session.python.codec import NotData

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from ringfence.policy.sandbox import Sandbox
    from ringfence.session.python.deadline import Deadline

Tool = Callable[..., Any] | tuple[Callable[..., Any], Caps]

_TICK = 0.02


class HostTools:
    """An async tool runs on `loop`, or without one on a loop of its own."""

    def __init__(self, tools: Mapping[str, Tool]) -> None:
        self.loop: AbstractEventLoop | None = None
        self._proxies: list[HostProxy] = []
        self._numbers: dict[HostProxy, int] = {}
        self._tools: dict[str, tuple[Callable[..., Any], Caps]] = {}
        if not isinstance(tools, Mapping):
            raise UsageError('tools must map names to functions, such as {"lookup": lookup}')
        for name, tool in tools.items():
            pair = tool if isinstance(tool, tuple) else (tool, Caps.NONE)
            if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
                raise UsageError(f"a tool's name must be one that Python can call, not {name!r}")
            if len(pair) != 2 or not callable(pair[0]) or not isinstance(pair[1], Caps):
                raise UsageError(f"the tool {name} must be a function, or (function, Caps)")
            self._tools[name] = pair

    @property
    def names(self) -> list[str]:
        return list(self._tools)

    def stand_in(self, value: object) -> object:
        """What the guest gets for a proxy."""
        if not isinstance(value, HostProxy):
            return None
        if value not in self._numbers:
            self._numbers[value] = len(self._proxies)
            self._proxies.append(value)
        return self._numbers[value], value.name, list(value.methods)

    def proxy(self, number: object) -> HostProxy:
        if type(number) is not int or not 0 <= number < len(self._proxies):
            raise NotData("a host object that it was never given")
        return self._proxies[number]

    def find(self, target: object, method: str, sandbox: Sandbox) -> Callable[..., Any]:
        if isinstance(target, str):
            if target not in self._tools:
                raise NotData("a call to a tool that it was never given")
            name, (function, needs) = target, self._tools[target]
        else:
            proxy = self.proxy(target)
            name, (function, needs) = f"{proxy.name}.{method}", method_of(proxy, method)
        sandbox.check(needs, name)
        return function

    def settle(self, value: object, deadline: Deadline) -> object:
        """`value`, awaited if it must be. That is cancelled at the deadline."""
        if not inspect.isawaitable(value):
            return value
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        async def wait(pending: Awaitable[object]) -> object:
            task = asyncio.ensure_future(pending)
            while not task.done() and (left := deadline.left()) > 0:
                await asyncio.wait([task], timeout=min(left, _TICK))
            return await asyncio.wait_for(task, 0)

        if self.loop:
            return asyncio.run_coroutine_threadsafe(wait(value), self.loop).result()
        with ThreadPoolExecutor(1) as other:  # this thread may already be running a loop
            return other.submit(asyncio.run, wait(value)).result()
