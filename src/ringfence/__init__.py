"""One kernel-enforced policy for the commands, file edits and scripts of an AI agent.

The names in `__all__` are the public API, and each is loaded at its first use.
"""

__version__ = "0.1.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ringfence.policy.caps import Caps as Caps
    from ringfence.policy.denial import Denial as Denial
    from ringfence.policy.errors import LimitExceeded as LimitExceeded
    from ringfence.policy.errors import PermissionDenied as PermissionDenied
    from ringfence.policy.errors import RingfenceError as RingfenceError
    from ringfence.policy.errors import SandboxUnavailable as SandboxUnavailable
    from ringfence.policy.errors import ScriptError as ScriptError
    from ringfence.policy.errors import SettingsError as SettingsError
    from ringfence.policy.errors import UsageError as UsageError
    from ringfence.policy.limits import Limits as Limits
    from ringfence.policy.sandbox import Sandbox as Sandbox

_HOMES = {
    "Caps": "policy.caps",
    "Denial": "policy.denial",
    "LimitExceeded": "policy.errors",
    "Limits": "policy.limits",
    "PermissionDenied": "policy.errors",
    "RingfenceError": "policy.errors",
    "Sandbox": "policy.sandbox",
    "SandboxUnavailable": "policy.errors",
    "ScriptError": "policy.errors",
    "SettingsError": "policy.errors",
    "UsageError": "policy.errors",
}

__all__ = sorted(_HOMES)  # noqa: PLE0605


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'ringfence' has no attribute {name!r}")
        value = getattr(__import__(f"ringfence.{_HOMES[name]}", fromlist=[name]), name)
        globals()[name] = value
        return value
