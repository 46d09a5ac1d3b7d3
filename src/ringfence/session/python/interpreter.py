"""`PythonGuest`: a confined interpreter that keeps its variables between calls."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NoReturn, Self

from ringfence.policy.caps import Caps
from ringfence.policy.denial import Denial
from ringfence.policy.errors import LimitExceeded, PermissionDenied, ScriptError, UsageError
from ringfence.policy.limits import Limits, limit_denial
from ringfence.session.output import Output
from ringfence.session.python.codec import NotData, decode, encode
from ringfence.session.python.deadline import Deadline, Overdue
from ringfence.session.python.hosttools import HostTools, Tool
from ringfence.session.python.installation import search_path
from ringfence.session.python.link import Ended, Link

if TYPE_CHECKING:
    from ringfence.policy.sandbox import Sandbox
    from ringfence.session.command import Flag
    from ringfence.session.engine import Engine

_GRACE = 0.1  # for an interrupted guest to stop by itself, and so keep its variables
_LONGEST_TEXT = 100_000
_GRANTS = ("allow_read", "allow_write", "allow_hosts")
_LOST = "The guest's state was lost, and the next eval starts a new one"


class PythonGuest:
    """What `Session.python` returns. `stdout` and `stderr` are what the last `eval` printed."""

    def __init__(self, engine: Engine, tools: Mapping[str, Tool] | None = None) -> None:
        self.stdout = self.stderr = ""
        self._engine = engine
        self._tools = HostTools(tools or {})
        self._link: Link | None = None
        self._policy = self._granted = engine.settings().sandbox  # what the guest started under
        self._deadline, self._owner = Deadline(None), os.getpid()
        self._denials: list[Denial] = []
        self._closed = False
        self._turn = threading.RLock()
        self._busy = False
        engine.cleanups.append(self.close)

    def eval(
        self,
        code: str,
        inputs: Mapping[str, object] | None = None,
        timeout: float | None = None,
        *,
        or_repr: bool = False,
        cancel: Flag | None = None,
    ) -> Any:
        """Run `code`, with `inputs` as variables, and return its last expression's value.

        With `or_repr`, a value that is not data comes back as its `repr`. Raises `ScriptError` for
        the guest's own exception, and `LimitExceeded` for time or memory. Under `unless-trusted`
        it asks first, and raises `PermissionDenied` if the answer is no.
        """
        if not isinstance(code, str):
            raise UsageError(f"code must be text, not {type(code).__name__}")
        if not isinstance(inputs, Mapping | None) or not all(
            isinstance(name, str) for name in inputs or ()
        ):
            raise UsageError('inputs must map names to values, such as {"x": 1}')
        self._vet(code, cancel)
        return self._eval(code, inputs, timeout, or_repr=or_repr, cancel=cancel)

    def _vet(self, code: str, cancel: Flag | None) -> None:
        """No Python is known to be safe, so `unless-trusted` asks about all of it."""
        settings = self._engine.settings()
        if settings.approval != "unless-trusted" or self._closed:
            return
        from ringfence.session.request import untrusted_request

        request = untrusted_request("python", code, settings.approval_timeout)
        text = request.text.replace(request.title, "Run this Python code?", 1)
        outcome = self._engine.consent.ask(request.replace(text=text), cancel, ("python", code))
        if not outcome.allowed:
            remedy = "Approve it, or choose another approval policy"
            denial = Denial("capability", "run", "Python code", outcome.reason, remedy)
            self.stdout = self.stderr = ""
            raise PermissionDenied(denial, f"not run: {outcome.reason}")

    def _eval(
        self,
        code: str,
        inputs: Mapping[str, object] | None = None,
        timeout: float | None = None,
        *,
        or_repr: bool = False,
        cancel: Flag | None = None,
    ) -> Any:
        """As `eval`, for code that is ringfence's own or has been vetted."""
        request = ("eval", code.removeprefix("\ufeff"), dict(inputs or {}), or_repr)
        return self._request(request, code, timeout, cancel)

    def close(self) -> None:
        """End the guest and all that it started."""
        if os.getpid() != self._owner:  # a fork of the host must leave its parent's guest alone
            return
        self._closed = True
        self._deadline.cancel()  # which makes an eval on another thread return
        if link := self._link:
            link.run.cancel()
        with self._turn:
            if not self._busy:
                self._discard()
            if self.close in self._engine.cleanups:
                self._engine.cleanups.remove(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _request(
        self, request: tuple[object, ...], shown: str, timeout: float | None, cancel: Flag | None
    ) -> Any:
        if os.getpid() != self._owner:
            raise UsageError("the guest belongs to the process that opened it. Open a new session")
        with self._turn:
            if self._closed or self._busy:
                raise UsageError(
                    "the guest is closed. Open a new one"
                    if self._closed
                    else "a tool cannot call eval on the guest that called it"
                )
            sandbox = self._engine.settings().sandbox
            timeout = sandbox.limits.narrow(Limits(timeout)).timeout
            try:
                body = encode(request, self._tools.stand_in)
            except NotData as error:
                raise UsageError(f"{error}. Wrap a host object in HostProxy") from None
            self._busy, self._denials, failed = True, [], True
            self.stdout = self.stderr = ""
            try:
                link = self._started(sandbox)
                self._deadline = link.backstop.deadline = Deadline(timeout, cancel)
                if self._closed:  # by another thread, while it was starting
                    self._deadline.cancel()
                value = self._converse(link, body, sandbox)
                failed = False
                return value
            finally:
                self._busy = False
                self._engine.audit.record("python", command=shown, exit_code=int(failed))
                self._engine.record_denials(self._denials)

    def _started(self, sandbox: Sandbox) -> Link:
        policy = self._engine.configuration.without_grants()
        is_revoked = any(
            not set(getattr(self._granted, name) or ()) <= set(getattr(sandbox, name) or ())
            for name in _GRANTS
        )
        if self._link and (is_revoked or policy != self._policy):
            self._discard()
            raise ScriptError(f"the policy has changed, so nothing was run. {_LOST}")
        if self._link is None:
            backend = self._engine.settings().backend
            self._link = Link(self._engine.runner, sandbox, backend)
            self._policy, self._granted = policy, sandbox
            may_run_programs = Caps.SHELL not in sandbox.denied
            self._link.send(
                encode(("setup", search_path(), sys.prefix, self._tools.names, may_run_programs))
            )
        return self._link

    def _converse(self, link: Link, body: bytes, sandbox: Sandbox) -> Any:
        link.outputs = [Output(sandbox.limits.output) for _ in link.outputs]
        try:
            try:
                link.send(body)
                reply = self._await_reply(link, sandbox)
            except (Overdue, Ended, NotData) as error:
                if self._deadline.left() <= 0:
                    self._overdue(link)
                self._lost(link, error)
            except BaseException:  # such as Ctrl-C, in the middle of a conversation
                self._discard()
                raise
        finally:
            link.drain()
            link.backstop.deadline = Deadline(None)
            self.stdout, self.stderr = (
                each.value().decode(errors="replace") for each in link.outputs
            )
        if reply[0] == "value":
            self._denials += link.run.news()
            return reply[1]
        summary, traceback = reply[1][:_LONGEST_TEXT], reply[2][-_LONGEST_TEXT:]
        line = reply[3] if reply[3] and 0 < reply[3] < 1 << 31 else None
        self._denials += link.run.news(traceback)
        raise ScriptError(summary, line=line, traceback=traceback, denials=tuple(self._denials))

    def _await_reply(self, link: Link, sandbox: Sandbox) -> Any:
        deadline = self._deadline
        while True:
            match message := decode(link.receive(deadline), self._tools.proxy, deadline.check):
                case ("value", _) | ("error", str(), str(), int() | None):
                    return message
                case ("tool", target, str(method), tuple(arguments), dict(keywords)):
                    link.send(self._answer(target, method, arguments, keywords, sandbox))
                case _:
                    raise NotData("a message of no known kind")

    def _answer(
        self,
        target: object,
        method: str,
        arguments: tuple[Any, ...],
        keywords: dict[Any, Any],
        sandbox: Sandbox,
    ) -> bytes:
        try:
            function = self._tools.find(target, method, sandbox)
            value = self._tools.settle(function(*arguments, **keywords), self._deadline)
            return encode(("return", value), self._tools.stand_in)
        except PermissionDenied as error:
            self._denials = [*self._denials[-99:], error.denial]
            return encode(("raise", "PermissionError", str(error)))
        except Exception as error:
            name = "TypeError" if isinstance(error, NotData) else type(error).__name__
            return encode(("raise", name, _message(error)))

    def _overdue(self, link: Link) -> NoReturn:
        """Interrupt the guest. One that is deep in C code will not hear that, and is killed."""
        link.run.cell.signal(signal.SIGINT)
        grace = link.backstop.deadline = Deadline(_GRACE)
        try:
            reply = decode(link.receive(grace), check=grace.check)
            survived = isinstance(reply, tuple) and reply[:2] == ("error", "KeyboardInterrupt")
        except (Overdue, Ended, NotData):
            survived = False
        except BaseException:
            self._discard()
            raise
        if not survived:
            self._discard()
        state = "The guest's variables were kept" if survived else _LOST
        if (timeout := self._deadline.timeout) is None or self._deadline.cancelled:
            raise ScriptError(f"the call was cancelled. {state}")
        self._denials.append(denial := limit_denial("timeout", timeout))
        raise LimitExceeded(denial, f"timeout limit reached: {denial.rule}. {state}")

    def _lost(self, link: Link, cause: Exception) -> NoReturn:
        self._link = None
        result = link.close(patience=1 if isinstance(cause, Ended) else 0)
        self._denials += result.denials
        for denial in result.denials:
            if denial.kind == "limit" and denial.target == "memory":
                raise LimitExceeded(denial, f"memory limit reached: {denial.rule}. {_LOST}")
        if isinstance(cause, NotData):
            what = f"the guest was ended for sending {cause}"
        else:
            what = "; ".join([f"the guest ended with status {result.exit_code}", *result.notices])
        stderr = link.outputs[1].value().decode(errors="replace")
        raise ScriptError(f"{what}. {_LOST}", traceback=stderr, denials=result.denials)

    def _discard(self) -> None:
        link, self._link = self._link, None
        if link:
            link.close()


def _message(error: Exception) -> str:
    is_key = isinstance(error, KeyError) and len(error.args) == 1
    try:
        return str(error.args[0] if is_key else error)[:_LONGEST_TEXT]
    except ValueError:  # it holds an integer of the guest's, with too many digits to spell
        return ""
