"""Runs two real commands in a scratch repository: one is allowed, and one is blocked."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile


def show(line: str, project: str, env: dict[str, str]) -> int:
    print(f"\n$ ringfence run -c {shlex.quote(line)}", flush=True)
    argv = [sys.executable, "-m", "ringfence", "run", "--approval", "never", "-c", line]
    status = subprocess.run(argv, cwd=project, env=env, stderr=subprocess.STDOUT).returncode
    print(f"(exit status {status})")
    return status


def main() -> int:
    # Not under /tmp, which commands may write.
    with tempfile.TemporaryDirectory(prefix="ringfence-demo-", dir="/var/tmp") as home:
        project = os.path.join(home, "project")
        os.mkdir(project)
        env = {"HOME": home, "PATH": os.environ["PATH"]}
        if shutil.which("git"):
            subprocess.run(["git", "init", "-q", project], check=True, env=env)
        with open(f"{home}/.bashrc", "w") as file:
            file.write("# untouched\n")

        print(f"A scratch home folder, with a project in it: {project}")
        allowed = show("echo hello > notes.txt && cat notes.txt", project, env)
        blocked = show("echo surprise >> ~/.bashrc", project, env)
        with open(f"{home}/.bashrc") as file:
            untouched = file.read() == "# untouched\n"
    if allowed != 0 or blocked == 0 or not untouched:
        print("\nThat is not what should happen. `.venv/bin/ringfence doctor` will say why.")
        return 1
    print("\nThe write in the project was allowed, and the one outside it was blocked.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
