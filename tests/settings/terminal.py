"""Drives a subcommand on a real terminal."""

import os
import select
import subprocess
import sys

_START = """
import fcntl, importlib, sys, termios
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
sys.exit(importlib.import_module("ringfence.cli." + sys.argv[1]).main(sys.argv[2:]))
"""


def converse(argv, cwd, *turns):
    """Type each answer once its question is shown. Returns the exit status and all output."""
    ours, theirs = os.openpty()
    process = subprocess.Popen(
        [sys.executable, "-c", _START, *argv],
        cwd=cwd,
        env={**os.environ, "TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"},
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        start_new_session=True,
    )
    os.close(theirs)
    shown = b""
    try:
        for question, answer in turns:
            seen = len(shown)
            while question.encode() not in shown[seen:]:
                chunk = _read(ours)
                assert chunk, f"never asked {question!r}: {shown!r}"
                shown += chunk
            os.write(ours, answer.encode())
        while chunk := _read(ours):
            shown += chunk
        return process.wait(30), shown.decode()
    finally:
        process.kill()
        process.wait()
        os.close(ours)


def _read(fd):
    try:
        return os.read(fd, 65536) if select.select([fd], [], [], 30)[0] else b""
    except OSError:  # the other side has closed
        return b""
