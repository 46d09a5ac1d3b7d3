"""A pseudo-terminal to run a program on, and to type at."""

import os
import select
import subprocess
import sys

# The first terminal that a session's leader opens becomes its controlling terminal.
_ADOPT = """
import fcntl, os, signal, sys, termios
fcntl.ioctl(os.open(sys.argv[1], os.O_RDWR), termios.TIOCSCTTY, 0)
signal.signal(signal.SIGINT, signal.SIG_DFL)
os.execvp(sys.argv[2], sys.argv[2:])
"""


class Terminal:
    def __init__(self):
        self._keyboard, self.device = os.openpty()
        self._processes = []
        self._seen = 0
        self.shown = ""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            with process:
                process.kill()
        os.close(self._keyboard)
        os.close(self.device)

    def start(self, argv, **options):
        """Start `argv` with this as its /dev/tty. Its standard streams are not the terminal."""
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }
        command = [sys.executable, "-Sc", _ADOPT, os.ttyname(self.device), *map(str, argv)]
        process = subprocess.Popen(command, text=True, start_new_session=True, **streams | options)
        self._processes.append(process)
        return process

    def type(self, text):
        os.write(self._keyboard, text.encode())

    def expect(self, text):
        """Wait until `text` is shown, after whatever was last expected."""
        while (at := self.shown.find(text, self._seen)) < 0:
            assert select.select([self._keyboard], [], [], 100)[0], f"only saw {self.shown!r}"
            self.shown += os.read(self._keyboard, 65536).decode(errors="replace")
        self._seen = at + len(text)
