"""A smolagents executor that runs the model's Python in a guest of a session."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ringfence import LimitExceeded, PermissionDenied, PythonGuest, ScriptError, Session, UsageError
from ringfence.hosts._adapting import checked, extra

with extra("smolagents"):
    from smolagents.local_python_executor import CodeOutput, InterpreterError, PythonExecutor
    from smolagents.utils import truncate_content

__all__ = ["RingfenceExecutor"]

# A guest's tools are fixed when it opens, and smolagents sends its own anew for each run.
_BIND_TOOLS = """\
def _ringfence_bind(name):
    def tool(*arguments, **keywords):
        value = _ringfence_call(name, arguments, keywords)
        if name == "final_answer":
            raise SystemExit  # which `except Exception` lets through
        return value
    tool.__name__ = tool.__qualname__ = name
    return tool
globals().update({name: _ringfence_bind(name) for name in _ringfence_names})
"""


class RingfenceExecutor(PythonExecutor):  # type: ignore[misc]
    """Pass it as `CodeAgent(executor=...)`. The caller closes `session`.

    `timeout` is the seconds that each step gets, with its time in tools.
    """

    def __init__(self, session: Session, *, timeout: float | None = 30) -> None:
        self._session, self._timeout = checked(session, Session), timeout
        self._guest: PythonGuest | None = None
        self._tools: dict[str, Callable[..., Any]] = {}
        self._variables: dict[str, Any] = {}
        self._answers: list[Any] = []
        self.state = {"_print_outputs": ""}  # where smolagents finds what a failed step printed

    def send_tools(self, tools: Mapping[str, Callable[..., Any]]) -> None:
        self._tools = dict(tools)
        self._ready()._eval(_BIND_TOOLS, {"_ringfence_names": list(tools)})

    def send_variables(self, variables: Mapping[str, Any]) -> None:
        guest = self._ready()
        for name, value in variables.items():
            try:
                guest._eval("", {name: value})
            except UsageError as error:
                raise UsageError(f"the variable {name} cannot be sent: {error}") from None
            self._variables[name] = value

    def __call__(self, code_action: str) -> CodeOutput:
        self._answers, self.state["_print_outputs"] = [], ""
        guest, value = self._ready(), None
        try:
            value = guest.eval(code_action, timeout=self._timeout, or_repr=True)
        except PermissionDenied as refusal:
            raise InterpreterError(str(refusal)) from None
        except (ScriptError, LimitExceeded) as error:
            if not self._answers:
                raise InterpreterError(_explained(error)) from None
        finally:
            logs = self.state["_print_outputs"] = truncate_content(guest.stdout + guest.stderr)
        return CodeOutput(self._answers[0] if self._answers else value, logs, bool(self._answers))

    def cleanup(self) -> None:
        """End the guest. A later step starts another."""
        if self._guest:
            self._guest.close()
        self._guest = None

    def _ready(self) -> PythonGuest:
        """The guest, given its tools and variables again if it has lost its state."""
        if self._guest is None:
            self._guest = self._session.python({"_ringfence_call": self._call})
        try:
            self._guest._eval("_ringfence_names and None")
        except (ScriptError, LimitExceeded):
            inputs = {**self._variables, "_ringfence_names": list(self._tools)}
            self._guest._eval(_BIND_TOOLS, inputs)
        return self._guest

    def _call(self, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        value = self._tools[name](*arguments, **keywords)
        if name != "final_answer":
            return value
        self._answers.append(value)
        return None


def _explained(error: ScriptError | LimitExceeded) -> str:
    if isinstance(error, LimitExceeded):
        return str(error)
    traceback = error.traceback.rstrip()
    summary = "" if str(error) in traceback else str(error)
    refusals = [f"[sandbox] {denial}" for denial in error.denials]
    return "\n".join(filter(None, [traceback, summary, *refusals]))
