"""The guest's side: runs what the host sends on descriptor 4, and answers on descriptor 3.

Nothing here is a guard, since the code that it runs can change all of it.

    host:  ("setup", sys.path, sys.prefix, tool names, may run programs), then
           ("eval", code, inputs, or_repr) or ("call", function, arguments, keywords)
    guest: ("value", data) or ("error", summary, traceback, line), after any number of
           ("tool", name or proxy, method, arguments, keywords)
    host:  to each of those, ("return", data) or ("raise", type's name, message)
"""

from __future__ import annotations

import _ast
import _signal
import _thread
import builtins
import os
import site
import sys

from ringfence.session.python.codec import NotData, decode, encode
from ringfence.session.python.unpacking import unpack

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

_TO_HOST, _FROM_HOST = 3, 4
_LONGEST_TEXT = 50_000
_ONLY_AST = 0x400


class Proxy:
    """An object of the host's. The host decides, at each call, whether a method may be called."""

    def __init__(self, guest: _Guest, number: int, name: str, methods: list[str]) -> None:
        self._guest, self._number, self._name, self._methods = guest, number, name, methods

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.startswith("_"):
            raise AttributeError(method)
        return self._guest.tool(self._number, method)

    def __dir__(self) -> list[str]:
        return self._methods

    def __repr__(self) -> str:
        return f"<host object: {self._name}>"


class _Guest:
    def __init__(self) -> None:
        self._pid = os.getpid()
        self._channel = _thread.allocate_lock()
        self._running = False
        self._sources: dict[str, str] = {}
        self._main = sys.modules["__main__"] = type(sys)("__main__")

    def serve(self) -> NoReturn:
        for fd in (_TO_HOST, _FROM_HOST):
            os.set_inheritable(fd, False)
        _signal.signal(_signal.SIGINT, self._interrupt)
        _, path, prefix, tools, may_run_programs = self._receive()
        _settle_in(path, prefix, may_run_programs)
        vars(self._main).update({name: self.tool(name) for name in tools})
        while True:
            kind, *request = self._receive()
            reply = self._attempt(self._eval if kind == "eval" else self._call, request)
            if os.getpid() != self._pid:  # the code forked, and this is its child
                os._exit(0)
            with self._channel:
                _send(reply)

    def _attempt(self, work: Callable[..., object], request: list[Any]) -> bytes:
        try:
            try:
                self._running = True
                value = work(*request)
            finally:
                self._running = False
            return _encode(("value", value))
        except BaseException as error:
            return _encode(("error", *self._describe(error)))
        finally:
            _flush()

    def _eval(self, source: str, inputs: dict[str, Any], or_repr: bool) -> object:
        names = vars(self._main)
        names.update(inputs)
        file = f"<eval {len(self._sources) + 1}>"
        self._sources[file] = source
        tree: Any = compile(source, file, "exec", _ONLY_AST, dont_inherit=True)
        last = tree.body.pop().value if tree.body and isinstance(tree.body[-1], _ast.Expr) else None
        exec(compile(tree, file, "exec", dont_inherit=True), names)
        if last is None:
            return None
        value = eval(compile(_ast.Expression(last), file, "eval", dont_inherit=True), names)
        try:
            return value if not or_repr or _encode([value]) else None
        except NotData:
            return repr(value)

    def _call(self, shipped: Any, arguments: Any, keywords: Any) -> object:
        function = unpack(shipped)
        value = function(*arguments, **keywords)
        if function.__code__.co_flags & 0x80:  # a coroutine function
            import asyncio

            return asyncio.run(value)
        return value

    def tool(self, target: str | int, method: str = "") -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            request = _encode(("tool", target, method, arguments, keywords))
            with self._channel:
                if not self._running or os.getpid() != self._pid:
                    raise RuntimeError("a tool can be called only by the guest itself, during eval")
                _flush()
                _send(request)
                kind, *reply = self._receive()
            if kind == "return":
                return reply[0]
            raise _exception(*reply)

        call.__name__ = call.__qualname__ = method or str(target)
        return call

    def _interrupt(self, *_: object) -> None:
        if self._running and not self._channel.locked():
            raise KeyboardInterrupt

    def _receive(self) -> Any:
        size = int.from_bytes(_read(4), "little")
        return decode(_read(size), self._proxy)

    def _proxy(self, parts: Any) -> Proxy:
        return Proxy(self, *parts)

    def _describe(self, error: BaseException) -> tuple[str, str, int | None]:
        import linecache
        import traceback

        for file, source in self._sources.items():
            linecache.cache[file] = (len(source), None, source.splitlines(True), file)
        report = traceback.TracebackException.from_exception(error)
        ours = os.path.dirname(__file__)
        report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)]
        lines = [frame.lineno for frame in report.stack if frame.filename in self._sources]
        line = lines[-1] if lines else error.lineno if isinstance(error, SyntaxError) else None
        name = "TypeError" if isinstance(error, NotData) else type(error).__name__
        summary = f"{name}: {report}".removesuffix(": ")
        text = "".join(report.format()).replace(f"{NotData.__module__}.NotData", name)
        return summary[:_LONGEST_TEXT], text[-_LONGEST_TEXT:], line


def main() -> NoReturn:
    _Guest().serve()


def _settle_in(path: list[str], prefix: str, may_run_programs: bool) -> None:
    """Become the interpreter that the host is, but for the standard streams."""
    if not may_run_programs and sys.platform == "linux":
        from ringfence.jail import seccomp

        seccomp.install(seccomp.without_programs())
    sys.argv[:] = [""]
    sys.stdin = sys.__stdin__ = open(0, encoding="utf-8", closefd=False)  # type: ignore[misc]  # noqa: SIM115
    for fd, name in ((1, "stdout"), (2, "stderr")):
        stream = open(fd, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
    sys.path[:] = ["", *path]
    sys.prefix = sys.exec_prefix = prefix
    site.setquit()
    site.sethelper()
    sys.meta_path.insert(0, _SiteHooks())


class _SiteHooks:
    """Runs the installed packages' start-up hooks, but only once such a package is wanted."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name.partition(".")[0] in sys.stdlib_module_names or self not in sys.meta_path:
            return None
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
        site.main()
        return next(filter(None, (each.find_spec(name, path) for each in sys.meta_path)), None)


def _exception(name: str, message: str) -> BaseException:
    kind = getattr(builtins, name, None)
    if isinstance(kind, type) and issubclass(kind, BaseException):
        try:
            return kind(message)
        except TypeError:  # it takes other arguments
            pass
    error: BaseException = type(name, (RuntimeError,), {"__module__": "builtins"})(message)
    return error


def _encode(message: object) -> bytes:
    return encode(message, lambda value: value._number if isinstance(value, Proxy) else None)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except Exception:  # the code closed or replaced it
            pass


def _send(body: bytes) -> None:
    rest = memoryview(len(body).to_bytes(4, "little") + body)
    while rest:
        rest = rest[os.write(_TO_HOST, rest) :]


def _read(size: int) -> bytes:
    pieces = []
    while size:
        pieces.append(os.read(_FROM_HOST, min(size, 1 << 20)))
        if not pieces[-1]:
            os._exit(0)
        size -= len(pieces[-1])
    return b"".join(pieces)
