"""Coverage-guided fuzzing of every parser that we wrote, with atheris.

usage: fuzz.py [SECONDS [TARGET...]]    by default 600 seconds for each target

A parser may refuse its input with one of its own errors. Any other exception, a hang or runaway
memory is a finding, and its input is saved in the folder that is printed.
"""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path

TARGETS = {}


def target(*seeds):
    """The function imports a parser. It returns a call on bytes, and the errors allowed."""
    return lambda setup: TARGETS.setdefault(setup.__name__, (setup, seeds))


def text(data):
    return data.decode(errors="replace")


def intake_of(data):
    from ringfence.net.intake import Intake

    stream = io.BytesIO(data)
    return Intake(lambda size, _: stream.read(size))


@target(b'[core]\n\thooksPath = "a b" ; c\n[includeIf "gitdir:/"]\npath = x\\\ny\n')
def git_config():
    from ringfence.files.gitconfig import entries

    return lambda data: list(entries(text(data))), ()


@target(
    b'{"sandbox": {"networkMode": "allowlist", "networkAllowlist": ["*.a.test:80"], // c\n'
    b'"limits": {"memory": "1.5G", "timeout": "60"}, "denied": ["no-net"],'
    b'"allowWrite": ["~/\\u00e9"],'
    b'"approvalTimeoutSeconds": 1e2, "passEnv": ["A*"], "backend": null}, /* d */ "x": [true]}'
)
def settings():
    from ringfence import SettingsError
    from ringfence.settings.layers import load

    path = Path(tempfile.mkdtemp(dir="."), "settings.json")
    return lambda data: (path.write_bytes(data), load(".", file=str(path))), SettingsError


@target(b"https://*.B\xc3\xbccher.test.:443/", b"[::ffff:10.0.0.1]:22", b"127.0.0.1")
def hosts():
    from ringfence import Sandbox, SettingsError
    from ringfence.policy.hosts import host_denial, normalize_entry

    def call(data):
        assert host_denial(Sandbox(), text(data), 80)
        entry = normalize_entry(text(data))
        assert normalize_entry(entry) == entry

    return call, SettingsError


@target(b"\0\1\1\0\0\1\0\0\0\0\0\0\1a\4test\0\0\1\0\1")
def dns():
    from ringfence import Sandbox
    from ringfence.net.resolver import answer

    sandbox = Sandbox(network="allowlist", allow_hosts=["*.test"])
    return lambda data: answer(data, sandbox, lambda _: "127.0.0.2", str), ()


def client_hello():
    import ssl

    sent = ssl.MemoryBIO()
    client = ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), sent, server_hostname="a.test")
    with contextlib.suppress(ssl.SSLWantReadError):
        client.do_handshake()
    return sent.read()


@target(client_hello(), b"GET http://a.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n")
def tls_and_http():
    from ringfence.net.hello import read_hello
    from ringfence.net.intake import BadInput
    from ringfence.net.request import read_request

    def call(data):
        (read_hello if data.startswith(b"\x16") else read_request)(intake_of(data))

    return call, (BadInput, ConnectionAbortedError)


@target(b'(define (f x . r) `(1.5 ,@r #\\a "s\\n" :k [a] {:a #t} #u8(1) f"${x}" #"a+" #(+ % 1)))')
def sema():
    from ringfence.script.sema.printer import show
    from ringfence.script.sema.reader import ReaderError, read

    return lambda data: [show(form) for form in read(text(data)).forms], ReaderError


@target(
    b'let [a, b] = [0x1f, "${1 ** -2.5}"]\naction f(n: integer) { for each i, x in n { break } }\n'
    b'entity B { n: string = """a""" }\n'
    b"try { throw sandbox(timeout = 1) { x => x ?? 1 } } catch e {}\n"
    b'use { g } from "./l"\nprint match a { 1 => {k: 2}.k, S(c, d) => a ? b : c, _ => not a }'
)
def zexus():
    from ringfence.script.runtime import stack
    from ringfence.script.zexus.compiler import compile_text
    from ringfence.script.zexus.syntax import BadSource

    stack.reserve()
    return lambda data: compile_text(text(data), None, (), lambda _: None), BadSource


@target(
    b"t\3\0\0\0u\1\0\0\0ad\2\0\0\0i\1\0\0\0\1s\1\0\0\0Nf\0\0\0\0\0\0\0\0",
    b"W\4\0\0\0" + b"i\1\0\0\0\1" * 3 + b"P\1\0\0\0i\1\0\0\0\0",
    b"c\2\0\0\0Tm\1\0\0\0u\1\0\0\0\x31",
)
def guest_data():
    from ringfence.session.python.codec import NotData, decode

    return decode, NotData


@target(
    b'{"id": 1, "command": ["a"], "files": {"a/b": {"base64": "YQ=="}}, "input": "", '
    b'"env": {"A": "b"}, "limits": {"timeout": 1, "memory": "1M"}, "metadata": [1.5]}'
)
def batch_tasks():
    from ringfence import UsageError
    from ringfence.session.batch.task import parse_task

    return lambda data: parse_task(text(data)), UsageError


@target(
    b"touch: cannot touch '/a b': Read-only file system\n\x1b[1mcurl: Could not resolve host: a\n"
    b'Error: connect ECONNREFUSED 127.0.0.1:80\n[Errno 13] Permission denied: "/a\\n"\n'
)
def command_output():
    from ringfence.session.diagnose import messages
    from ringfence.session.diagnose.signs import sightings

    def call(data):
        sightings(data, data, True)
        for read in (messages.paths_in, messages.addresses_in, messages.unresolved_in):
            read(text(data))

    return call, ()


def fuzz(name, seconds):
    import atheris

    setup, seeds = TARGETS[name]
    with atheris.instrument_imports(include=["ringfence"]):
        call, refusals = setup()
        os.mkdir("corpus")
        for number, seed in enumerate(seeds):
            Path("corpus", str(number)).write_bytes(seed)
            with contextlib.suppress(refusals):
                call(seed)  # which also loads, and so instruments, what is imported lazily

    def one(data):
        with contextlib.suppress(refusals):
            call(data)

    limits = [f"-max_total_time={seconds}", "-max_len=2048", "-timeout=20", "-rss_limit_mb=2048"]
    atheris.Setup([name, "corpus", "-print_final_stats=1", *limits], one)
    atheris.Fuzz()


def main():
    seconds, names, findings = (sys.argv[1:2] or ["600"])[0], sys.argv[2:] or TARGETS, 0
    for name in names:
        folder = tempfile.mkdtemp(prefix=f"ringfence-fuzz-{name}-", dir="/var/tmp")
        argv, env = (
            [sys.executable, os.path.abspath(__file__), "--one", name, seconds],
            {"HOME": folder},
        )
        done = subprocess.run(argv, cwd=folder, env=env, capture_output=True)
        log = text(done.stdout + done.stderr)
        if done.returncode:
            findings += 1
            print(f"{name}: a finding, in {folder}\n{log[-1500:]}\n{text(done.stdout)[-1500:]}")
        else:
            runs = log.partition("number_of_executed_units:")[2].split()[0]
            print(f"{name}: {int(runs):,} inputs in {seconds} s, no finding", flush=True)
            subprocess.run(["rm", "-r", folder], check=True)
    return findings


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        fuzz(*sys.argv[2:])
    else:
        sys.exit(main())
