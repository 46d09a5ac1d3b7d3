"""Takes each guard out of a copy of the source, and checks that its test then fails.

usage: guards.py [WORD]    only the guards whose name has WORD in it
"""

# ruff: noqa: E501
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# The guard; its file; the text to replace, and with what; the test file; the tests.
GUARDS = [
    ("read-only mounts", "jail/namespaces/view.py", '(0 if self._root == "writable" else READ_ONLY)', "0",
     "jail/test_filesystem.py", "nothing_outside and chmod"),
    ("Landlock on writes", "jail/namespaces/init.py", "if abi >= landlock.HAS_WRITES:", "if False:",
     "jail/test_filesystem.py", "second_wall"),
    ("protected paths", "files/rulebook.py", "self._protected(repository) + ", "",
     "jail/test_protected.py", "hooks_and_config"),
    ("pins", "jail/namespaces/view.py", "in reversed(self._pins):", "in ():",
     "jail/test_protected.py", "hooks_and_config or swapped"),
    ("the sweep of absent paths", "session/watchdog.py", "if self._watches:", "if False:",
     "jail/test_protected.py", "set_aside and not still_runs"),
    ("the last sweep", "jail/namespaces/helper.py", "cell.space and cell.was_running()", "False",
     "session/test_session.py", "hosts_end and killed"),
    ("restoring a mount", "jail/namespaces/view.py", "in sorted(wanted.items()):", "in ():",
     "jail/test_protected.py", "protection_returns"),
    ("trust", "settings/layers.py", "if not held or trust", "if True or trust",
     "jail/test_protected.py", "loosen"),
    ("grants through symlinks", "files/rulebook.py", "self._planted(found.links, granted)", "None",
     "jail/test_filesystem.py", "planted"),
    ("hidden paths", "files/rulebook.py", " + self._hidden()", "",
     "jail/test_filesystem.py", "credentials"),
    ("the environment filter", "policy/environment.py", "not looks_secret(name, value)", "True",
     "jail/test_filesystem.py", "environment"),
    ("the network namespace", "jail/namespaces/init.py", "if network is not None:", "if False:",
     "jail/test_isolation.py", "hosts_network"),
    ("Landlock on sockets", "jail/namespaces/launcher.py", "if abi >= landlock.HAS_UNIX else", "if False else",
     "jail/test_isolation.py", "unix_sockets and 99"),
    ("covers on sockets", "jail/hostsockets.py", "if landlock_stops_them or", "if True or",
     "jail/test_isolation.py", "unix_sockets and 5"),
    ("abstract sockets", "jail/namespaces/launcher.py", "landlock.SCOPE_ABSTRACT_SOCKETS", "0",
     "jail/test_isolation.py", "abstract"),
    ("a /proc of its own", "jail/namespaces/view.py", 'proc_context), b"/proc")', 'proc_context), b"/dev/shm")',
     "jail/test_isolation.py", "out_of_sight"),
    ("an uninspectable PID 1", "jail/namespaces/init.py", "kernel.SET_DUMPABLE, 0", "kernel.SET_DUMPABLE, 1",
     "jail/test_isolation.py", "pid_1"),
    ("seccomp", "jail/namespaces/launcher.py", "seccomp.install(seccomp.program())", "pass",
     "jail/test_isolation.py", "filtered_calls"),
    ("the filter on typing", "jail/seccomp.py", "= (0x5412, 0x541C)", "= ()",
     "jail/test_isolation.py", "filtered_calls"),
    ("capabilities", "jail/namespaces/launcher.py", "kernel.limit_capabilities(", "(",
     "jail/test_isolation.py", "privileges"),
    ("root's read-only /proc", "jail/namespaces/view.py", "READ_ONLY if os.geteuid() == 0 else 0", "0",
     "jail/test_isolation.py", "controls"),
    ("the timeout", "session/watchdog.py", "if now >= self._deadline:", "if False:",
     "jail/test_limits.py", "timeout and found"),
    ("the host's death", "jail/namespaces/helper.py", "for fd in (host_alive, ", "for fd in (self._launcher.fileno(), ",
     "session/test_session.py", "hosts_end and killed"),
    ("the memory limit", "jail/namespaces/backend.py", "if limits.memory or limits.processes:", "if False:",
     "jail/test_limits.py", "whole_tree and found"),
    ("redirected files", "session/passthrough.py", "(stat.S_IFIFO, stat.S_IFSOCK)", "(stat.S_IFIFO, stat.S_IFREG)",
     "cli/test_run.py", "redirected_file"),
    ("our own imports", "session/runner.py", "distrust(surveyor.workspace.path)", "pass",
     "session/test_session.py", "planted_module"),
]  # fmt: skip


def survives(copy, file, old, new, tests, selection):
    """Whether the tests still pass without the guard."""
    path = copy / "ringfence" / file
    source = path.read_text()
    if old not in source:
        sys.exit(f"{file} no longer has {old!r}. Bring this list up to date")
    path.write_text(source.replace(old, new, 1))
    shutil.rmtree(path.parent / "__pycache__", ignore_errors=True)
    try:
        argv = [sys.executable, "-m", "pytest", "-qx", "--timeout=45", f"tests/{tests}"]
        env = {**os.environ, "PYTHONPATH": str(copy), "PYTHONDONTWRITEBYTECODE": "1"}
        done = subprocess.run([*argv, "-k", selection], cwd=ROOT, env=env, capture_output=True)
    finally:
        path.write_text(source)
        shutil.rmtree(path.parent / "__pycache__", ignore_errors=True)
    return done.returncode != 1


def main():
    unnoticed = 0
    with tempfile.TemporaryDirectory(prefix="ringfence-guards-", dir="/var/tmp") as folder:
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / "src/ringfence", f"{folder}/ringfence", ignore=ignore)
        for name, *change in GUARDS:
            if "".join(sys.argv[1:]) in name:
                unnoticed += (missed := survives(Path(folder), *change))
                print(f"{name}: {'NOT NOTICED' if missed else 'its test fails'}", flush=True)
    return unnoticed


if __name__ == "__main__":
    sys.exit(main())
