"""Sema's LLM features. Nothing here is imported until a program mentions one of its names."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from ringfence.script.runtime.native import Constant, Library, Native
    from ringfence.script.runtime.state import Runtime

# In the order of the manual.
MODULES = ("accessors", "configuration", "completions", "agents", "spending", "embeddings")
_PREFIXES = ("llm/", "message/", "prompt/", "conversation/", "tool/", "agent/", "embedding/")


def library_of(module: str) -> Library:
    """The natives of one of `MODULES`."""
    library: Library = __import__(f"{__name__}.{module}", fromlist=["library"]).library
    return library


def find(name: str) -> Native | Constant | None:
    """The built-in called `name`, if there is one."""
    if not name.startswith(_PREFIXES):
        return None
    return next(filter(None, (library_of(module).get(name) for module in MODULES)), None)


def names() -> Iterator[str]:
    """Every name that `find` knows."""
    return (name for module in MODULES for name in library_of(module))


def start(rt: Runtime) -> None:
    """Configure providers from the host's environment now, so that a mistake is reported now."""
    from ringfence.script.sema.llm.providers import FROM_HOST, providers_of

    rt.state[FROM_HOST] = True
    providers_of(rt, at_start=True)
