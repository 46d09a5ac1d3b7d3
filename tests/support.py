"""Small tools that tests share."""

import os
import shutil
import subprocess
import sys
import time

import pytest

# The programs of the virtual environment come first, as they would once it is activated.
os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]


def need(*programs):
    """Skip the test, naming the program, unless all of `programs` are installed."""
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"needs the program {program}")


def git(folder, *args):
    """Run git outside any sandbox, and return its output."""
    need("git")
    done = subprocess.run(["git", *args], cwd=folder, capture_output=True, text=True, check=True)
    return done.stdout


def ringfence(*args, **options):
    """Run the real `ringfence` command with no terminal, and return the finished process."""
    options.setdefault("text", True)
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    command = ["ringfence", *map(str, args)]
    return subprocess.run(command, capture_output=True, start_new_session=True, **options)


def eventually(condition, seconds=20):
    """Wait until `condition()` is true and return its value, or fail."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return value
