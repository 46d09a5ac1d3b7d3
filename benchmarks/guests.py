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


def peers(stack):
    sys.path.append(str(PEERS / "python"))
    compute, calls, fresh = {}, {}, {}
    with contextlib.suppress(ImportError):
        import pydantic_monty

        pool = stack.enter_context(pydantic_monty.Monty(binary_path=PEERS / "python/bin/monty"))
        monty = stack.enter_context(pool.checkout())

        def fresh_monty(code="1"):  # one of its sessions may make only so many host calls
            with pool.checkout() as other:
                other.feed_run(code, external_lookup={"echo": echo})

        compute["pydantic-monty"] = lambda: monty.feed_run(FIB)
        calls["pydantic-monty"] = lambda: fresh_monty(CALLS)
        fresh["pydantic-monty"] = fresh_monty
    with contextlib.suppress(ImportError):
        from smolagents import LocalPythonExecutor

        executor = LocalPythonExecutor([])
        executor.send_tools({"echo": echo})
        compute["smolagents"] = lambda: executor(FIB)
        calls["smolagents"] = lambda: executor(CALLS)
    return map(working, (compute, calls, fresh))


def main():
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp"))
        os.environ["HOME"] = os.path.join(folder, "home")
        os.mkdir(workspace := os.path.join(folder, "work"))
        os.chdir(workspace)
        compute, calls, fresh = peers(stack)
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
        show(
            "500 host calls",
            race({"ringfence": lambda: guest.eval(CALLS), **calls}, 9),
            "ringfence",
        )
        fresh = {"ringfence": sandboxed(lambda: 1), **fresh}
        show("A fresh guest, 20 ms apart", race(fresh, 50, pause=0.02), "ringfence")
        show("A fresh guest, back to back", race(fresh, 5, burst=30), "ringfence")


if __name__ == "__main__":
    main()
