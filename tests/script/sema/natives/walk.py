"""Calls natives under a `--sandbox` value, and prints those that reached outside the interpreter.

It runs as a process of its own, since an audit hook cannot be removed. Its arguments are the
value, a file, a URL, and the names to call; with no names it calls them all.
"""

import io
import itertools
import json
import os
import sys

from ringfence import Interpreter, InterpreterBuilder, RingfenceError, Sandbox
from tests.script.sema.natives.samples import counts, registry

WATCHED = ("open", "os.", "socket.", "subprocess.", "shutil.", "ctypes.", "tempfile.", "glob.")
# These raise no audit event of their own.
UNAUDITED = ("stat", "lstat", "access", "readlink", "statvfs", "fork")


def is_importing():
    frame = sys._getframe()
    while frame and "importlib" not in frame.f_code.co_filename:
        frame = frame.f_back
    return frame is not None


def announce(name):
    original = getattr(os, name)

    def announced(*args, **kwargs):
        sys.audit(f"os.{name}")
        return original(*args, **kwargs)

    setattr(os, name, announced)


def main(spec, path, url, *names):
    server = f'{{:api-key "k" :base-url "{url}" :host "{url}"}}'
    set_up = f"(llm/configure :mine {server}) (llm/configure-embeddings :mine {server})"
    firsts = [f'"{path}"', f'"{url}"', f'"{os.path.dirname(path)}"', '"true"', '"GET"', "1"]
    firsts += [":openai", "list", f'["{path}"]', '(prompt (user "a"))', "(conversation/new)"]
    firsts += ["(defagent a {})", "{:a {}}"]
    others = [f'"{path}"', f'"{url}"', "list", "[1]", server]
    reached, called, current = {}, 0, None

    def watch(event, _):
        if current and event.startswith(WATCHED) and not is_importing():
            reached.setdefault(current, event)

    for name in UNAUDITED:
        announce(name)
    sys.addaudithook(watch)
    builder = InterpreterBuilder().with_sandbox(Sandbox.parse_cli(spec)).with_stdin(io.StringIO())
    builder.with_stdout(io.StringIO()).with_stderr(io.StringIO())
    for name, native in registry().items():
        if names and name not in names:
            continue
        interpreter: Interpreter = builder.build()
        interpreter.eval_str(set_up)
        rows = []
        for count in counts(native)[:3]:
            pools = [range(len(firsts)), *[range(len(firsts), len(firsts) + len(others))] * 4]
            rows += itertools.islice(
                itertools.product(*pools[:count]), 0, None, 1 + (count > 2) * 6
            )
        interpreter.global_env["rows"] = rows
        current = name
        try:
            interpreter.eval_str(
                f"(let ((f {name}) (pool (list {' '.join(firsts + others)})))"
                "  (for-each (fn (row) (try (apply f (map (fn (i) (nth pool i)) row)) (catch e 0)))"
                "            rows))"
            )
        except RingfenceError as error:
            reached.setdefault(name, str(error))
        current, called = None, called + 1
    print(json.dumps({"called": called, "reached": reached}))


if __name__ == "__main__":
    main(*sys.argv[1:])
