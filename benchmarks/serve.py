"""What `ringfence serve` adds to a warm `Session.bash`. The target is under 2 ms."""

import json
import os
import subprocess
import tempfile

from launch import RINGFENCE, race, show

from ringfence import Session

TARGET_MS = 2
BASE = "Session.bash"


def client(engine):
    def call(method, **params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        engine.stdin.write(json.dumps(request).encode() + b"\n")
        engine.stdin.flush()
        while "id" not in (reply := json.loads(engine.stdout.readline())):
            pass
        return reply["result"]

    call("initialize", versions=[1])
    return call


def checked(output):
    if output != "hi\n":
        raise SystemExit(f"the command printed {output!r}")


def main():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        os.environ["HOME"] = folder
        os.mkdir(workspace := f"{folder}/workspace")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with (
            subprocess.Popen([RINGFENCE, "serve"], cwd=workspace, **pipes) as engine,
            Session(workspace) as session,
        ):
            call = client(engine)

            def served(**options):
                return lambda: checked(call("bash", command="echo hi", **options)["text"])

            contenders = {
                BASE: lambda: checked(session.bash("echo hi").text),
                "serve": served(),
                "serve, streaming as for pi": served(stream=True),
            }
            # The pause lets each prepare its next sandbox, as it would between a model's calls.
            medians = show("A warm `echo hi`", race(contenders, 200, pause=0.02), BASE)
    base = medians.pop(BASE)
    for name, median in medians.items():
        verdict = "met" if median - base < TARGET_MS else "MISSED"
        print(f"{name} adds {median - base:.2f} ms (target: under {TARGET_MS} ms, {verdict})")


if __name__ == "__main__":
    main()
