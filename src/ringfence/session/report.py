"""The sandbox's own lines about a result."""

from __future__ import annotations

from ringfence.policy.text import visible

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ringfence.session.result import Result


def sandbox_lines(result: Result) -> list[str]:
    """What follows a command's output, on the terminal and for the model."""
    shown = result.denials if result.exit_code else ()
    return [f"[sandbox] {visible(str(each))}" for each in (*result.notices, *shown)]


def full_text(result: Result) -> str:
    output = result._output.decode(errors="replace")
    lines = sandbox_lines(result)
    if lines and output and not output.endswith("\n"):
        output += "\n"
    return output + "".join(line + "\n" for line in lines)
