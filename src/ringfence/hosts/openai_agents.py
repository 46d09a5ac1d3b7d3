"""An executor for the OpenAI Agents shell tool that runs each command in a session."""

from __future__ import annotations

from ringfence import AsyncSession
from ringfence.hosts._adapting import checked, extra

with extra("openai-agents"):
    from agents import ShellCallOutcome, ShellCommandOutput, ShellCommandRequest, ShellResult

__all__ = ["RingfenceShellExecutor"]

_GAP = "\n[... omitted ...]\n"


class RingfenceShellExecutor:
    """Pass it as `ShellTool(executor=...)`. The caller closes `session`.

    `timeout` is the seconds that a command gets when the model names none.
    """

    def __init__(self, session: AsyncSession, *, timeout: float | None = 120) -> None:
        self._session, self._timeout = checked(session, AsyncSession), timeout

    async def __call__(self, request: ShellCommandRequest) -> ShellResult:
        action, outputs = request.data.action, []
        timeout = action.timeout_ms / 1000 if action.timeout_ms else self._timeout
        room = action.max_output_length
        for done, command in enumerate(action.commands):
            result = await self._session.bash(command, timeout=timeout)
            text = result.text
            if room is not None:
                text = _clipped(text, max(room, 0) // (len(action.commands) - done))
                room -= len(text)
            if result.timed_out:
                outcome = ShellCallOutcome("timeout")
            else:
                outcome = ShellCallOutcome("exit", result.exit_code)
            outputs.append(ShellCommandOutput(text, outcome=outcome, command=command))
            if result.timed_out:
                break
        return ShellResult(outputs)


def _clipped(text: str, length: int) -> str:
    """`text` without its middle. The SDK would cut the end, where the sandbox's lines are."""
    if len(text) <= length or length <= len(_GAP):
        return text[:length]
    head = (length - len(_GAP)) // 4
    return text[:head] + _GAP + text[head + len(_GAP) - length :]
