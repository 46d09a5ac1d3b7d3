"""Errors in the script's terms: the text that `catch` gets, and what the host is told."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from types import TracebackType

from ringfence.policy.errors import LimitExceeded, PermissionDenied, RingfenceError, ScriptError
from ringfence.policy.text import did_you_mean, visible
from ringfence.script.runtime.errors import GuestError
from ringfence.script.runtime.native import miscount
from ringfence.script.runtime.stack import GUARANTEED_DEPTH
from ringfence.script.runtime.state import Runtime
from ringfence.script.zexus.compiler import PROGRAM
from ringfence.script.zexus.control import PART
from ringfence.script.zexus.cursor import OUTSIDE_CORE, outside_core
from ringfence.script.zexus.operators import mismatch
from ringfence.script.zexus.syntax import Position
from ringfence.script.zexus.values import TYPE_BY_CLASS

_LONGEST_TRACE = 20
_LONGEST_MESSAGE = 10_000
# The refusals of Python's that inline code relies on. The groups a and b are names of classes.
_COMPLAINTS = (
    (r"unsupported operand type\(s\) for (?P<op>\S+): '(?P<a>\S+)' and '(?P<b>\S+)'", ""),
    (r"'(?P<op>\S+)' not supported between instances of '(?P<a>\S+)' and '(?P<b>\S+)'", ""),
    (r'can only concatenate (?P<a>\S+) \(not "(?P<b>\S+)"\)', "+"),
    (r"can't multiply sequence by non-int", "cannot apply '*' to a float and a string or a list"),
    (r"bad operand type for unary -: '(?P<a>\S+)'", "cannot negate a value of type {a}"),
    (r"'(?P<a>\S+)' object is not callable", "cannot call a value of type {a}"),
    (r"unhashable type: '(?P<a>[\w.]+)'", "a map's key cannot be of type {a}"),
    (r"(?P<f>[^.]*)\(\) missing .*?: '(?P<p>[^$]+)\$", "{f} is missing its argument '{p}'"),
)


class Unreadable(GuestError):
    """A text that could not be compiled. A script meets this when it loads another file."""

    def __init__(self, message: str, file: str | None, at: Position) -> None:
        super().__init__(f"{_place(file, at)}: syntax error: {message}", "reader")
        self.at = at


def describe(error: BaseException) -> str:
    """What `error` means to a script."""
    if isinstance(error, RingfenceError):
        return str(error)
    if isinstance(error, NameError):
        name = _unknown_name(error)
        return outside_core(name) if name in OUTSIDE_CORE else f"unknown name '{name}'"
    if isinstance(error, ZeroDivisionError):
        return "division by zero"
    if isinstance(error, OverflowError):
        return "the number is too large"
    if isinstance(error, MemoryError):
        return "out of memory"
    if isinstance(error, RecursionError):
        return (
            f"stack overflow: calls or data are nested too deeply ({GUARANTEED_DEPTH} always fit)"
        )
    if counts := miscount(error):
        name, expected, given = counts
        return f"{name} expects {expected} argument{'' if expected == '1' else 's'}, got {given}"
    for pattern, wording in _COMPLAINTS if isinstance(error, TypeError) else ():
        if found := re.search(pattern, str(error)):
            parts = found.groupdict()
            for group in parts.keys() & {"a", "b"}:
                parts[group] = TYPE_BY_CLASS.get(parts[group].rpartition(".")[2], "function")
            if "b" in parts:
                return mismatch(wording or parts["op"], parts["a"], parts["b"]).message
            return wording.format(**parts)
    return f"internal error: {type(error).__name__}: {error}"


def _unknown_name(error: NameError) -> str:
    return (error.name or "").removeprefix("$")


def caught(rt: Runtime, error: Exception) -> str:
    """The text for a handler, or raise `error` again if a script may not catch it here."""
    if not rt.can_catch(error):
        raise error
    error.__traceback__ = None  # its frames hold the data of whatever failed
    return describe(error)


def explain(error: Exception, names: Iterable[str]) -> RingfenceError:
    """An uncaught `error` for the host, with its position. `names` are offered as spellings."""
    frames = list(_guest_frames(error.__traceback__))
    if not frames and isinstance(error, LimitExceeded):  # no statement was running
        frames = [(PROGRAM, getattr(error, "file", None) or "", (1, 1))]
    message = describe(error)
    if isinstance(error, NameError) and _unknown_name(error) not in OUTSIDE_CORE:
        hint = did_you_mean(_unknown_name(error), [*names, *_local_names(error.__traceback__)])
        message += f".{hint}" if hint else ""
    at = error.at if isinstance(error, Unreadable) else frames[-1][2] if frames else (None, None)
    explained: RingfenceError
    if isinstance(error, (PermissionDenied, LimitExceeded)):
        explained = type(error)(error.denial, message)
    else:
        if len(message) > _LONGEST_MESSAGE:
            message = message[:_LONGEST_MESSAGE] + "..."
        explained = ScriptError(message)
    vars(explained).update(line=at[0], column=at[1], traceback=_trace(frames))
    return explained


def _place(file: str | None, at: Position) -> str:
    return visible(f"{file or '<input>'}:{at[0]}:{at[1]}")


def _guest_entries(entry: TracebackType | None) -> Iterator[TracebackType]:
    while entry is not None:
        namespace = entry.tb_frame.f_globals
        if namespace.get("globals") is namespace:
            yield entry
        entry = entry.tb_next


def _guest_frames(first: TracebackType | None) -> Iterator[tuple[str, str, Position]]:
    """The label, file and position of each running function, outermost first."""
    entries = list(_guest_entries(first))
    label, places = PROGRAM, {}
    for entry, inner in zip(entries, [*entries[1:], None], strict=False):
        code = entry.tb_frame.f_code
        label = label if code.co_name == PART else code.co_name
        # A handler that raises an error again adds an entry for its own frame.
        if inner and (inner.tb_frame is entry.tb_frame or inner.tb_frame.f_code.co_name == PART):
            continue
        key = id(code), entry.tb_lasti
        if key not in places:
            line, _, column, _ = next(islice(code.co_positions(), entry.tb_lasti // 2, None))
            places[key] = line or code.co_firstlineno, column or 1
        yield label, code.co_filename, places[key]


def _local_names(first: TracebackType | None) -> list[str]:
    code = list(_guest_entries(first))[-1].tb_frame.f_code
    slots = (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
    return [slot.partition("$")[0] for slot in slots if "$" in slot]


def _trace(frames: list[tuple[str, str, Position]]) -> str:
    lines = []
    for (label, file, at), same in groupby(reversed(frames)):
        inside = "" if label == PROGRAM else f" in {label}"
        times = sum(1 for _ in same)
        lines.append(f"  at {_place(file, at)}{inside}{f' ({times} times)' if times > 1 else ''}")
    if len(lines) > _LONGEST_TRACE:
        lines[_LONGEST_TRACE - 2 : -1] = [f"  ... {len(lines) - _LONGEST_TRACE + 1} more"]
    return "\n".join(lines)
