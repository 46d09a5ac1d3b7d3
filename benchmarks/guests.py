"""Python guests beside plain CPython, pydantic-monty and smolagents' local executor.

Set PEERS to a folder that benchmarks/all.py has filled; a peer that is not there is left out.
"""

import contextlib
import os
import sys
import tempfile

from launch import PEERS, race, show, working

from ringfence import Sandbox, Session, sandboxed

FIB = "def fib(n):\n    return n if n < 2 else fib(n - 1) + fib(n - 2)\nfib(22)"
CALLS = "for i in range(500):\n    echo(i)"


def echo(value):
    return value


class Monty:
    """One session at a time, since its pool may be as small as that."""

    def __init__(self, pool, stack):
        self._pool, self._held = pool, stack.enter_context(contextlib.ExitStack())
        self.renew()

    def renew(self):
        """A session may make only so many host calls."""
        self._held.close()
        self._session = self._held.enter_context(self._pool.checkout())

    def run(self, code):
        self._session.feed_run(code, external_lookup={"echo": echo})


def peers(stack):
    """The contenders of each race, and what to do off the clock before a turn of host calls."""
    sys.path.append(str(PEERS / "python"))
    compute, calls, fresh, prepare = {}, {}, {}, lambda: None
    with contextlib.suppress(ImportError):
        import pydantic_monty

        pool = stack.enter_context(pydantic_monty.Monty(binary_path=PEERS / "python/bin/monty"))
        monty = Monty(pool, stack)
        prepare = monty.renew
        compute["pydantic-monty"] = lambda: monty.run(FIB)
        calls["pydantic-monty"] = lambda: monty.run(CALLS)
        fresh["pydantic-monty"] = lambda: (monty.renew(), monty.run("1"))
    with contextlib.suppress(ImportError):
        from smolagents import LocalPythonExecutor

        executor = LocalPythonExecutor([])
        executor.send_tools({"echo": echo})
        compute["smolagents"] = lambda: executor(FIB)
        calls["smolagents"] = lambda: executor(CALLS)
    return *map(working, (compute, calls, fresh)), prepare


def main():
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp"))
        os.environ["HOME"] = os.path.join(folder, "home")
        os.mkdir(workspace := os.path.join(folder, "work"))
        os.chdir(workspace)
        compute, calls, fresh, prepare = peers(stack)
        session = stack.enter_context(Session(workspace, Sandbox(), "never"))
        guest = session.python({"echo": echo})
        compute = {
            "CPython": lambda: exec(FIB, {}),
            "ringfence": lambda: guest.eval(FIB),
            **compute,
        }
        slow = compute.pop("smolagents", None)
        figures = race(compute, 40, burst=5) | (race({"smolagents": slow}, 3) if slow else {})
        show("fib(22)", figures, "CPython")
        calls = {"ringfence": lambda: guest.eval(CALLS), **calls}
        figures = race(calls, 21, before=prepare)
        show("500 host calls", figures, "ringfence")
        fresh = {"ringfence": sandboxed(lambda: 1), **fresh}
        show("A fresh guest, 20 ms apart", race(fresh, 50, pause=0.02), "ringfence")
        show("A fresh guest, back to back", race(fresh, 5, burst=30), "ringfence")


if __name__ == "__main__":
    main()
