"""Opening a draft, and its diff, in a workspace of ten files and in one of 300,000."""

import itertools
import os
import statistics
import sys
import tempfile
import time

from ringfence import Sandbox, Session

LARGE = int(sys.argv[1]) if len(sys.argv) > 1 else 300_000


def fill(folder, count):
    """Most are hard links, which are as many names to list and far quicker to make."""
    for number in range(count):
        inner = f"{folder}/d{number // 1000}"
        if number % 1000:
            os.link(f"{inner}/0", f"{inner}/{number % 1000}")
        else:
            os.makedirs(inner)
            with open(f"{inner}/0", "w") as file:
                file.write("line\n" * 100)


def once(session):
    marks = [time.perf_counter()]

    def timed(value):
        marks.append(time.perf_counter())
        return value

    draft = timed(session.draft())
    assert timed(draft.bash("echo more >> d0/1; rm d0/2; echo new > new")).exit_code == 0
    assert timed(draft.diff()).count("diff --git") == 3
    timed(draft.discard())
    return [after - before for before, after in itertools.pairwise(marks)]


def main(top):
    os.environ.update(HOME=f"{top}/home", XDG_STATE_HOME=f"{top}/state")
    sessions, times = {}, {10: [], LARGE: []}
    for count in times:
        fill(f"{top}/{count}", count)
        sessions[count] = Session(f"{top}/{count}", Sandbox(), "never")
        sessions[count].run(["true"])  # starting the helper is a cost of the session
    for _ in range(25):
        for count, session in sessions.items():
            times[count].append(once(session))
    print(f"{'median, ms':16}{'10 files':>10}{f'{LARGE:,} files':>16}{'ratio':>8}")
    for index, step in enumerate(["open", "first command", "diff", "discard"]):
        small, large = (statistics.median(row[index] for row in rows) for rows in times.values())
        print(f"{step:16}{small * 1e3:10.1f}{large * 1e3:16.1f}{large / small:8.2f}")
    print("target: open in under 30 ms at either size")
    for session in sessions.values():
        session.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="ringfence-bench-", dir="/var/tmp") as folder:
        main(folder)
