"""Zexus beside plain Python and the original Zexus; the cost of metering and of entering a block.

    python benchmarks/zexus.py [--peer PATH_TO_THE_ORIGINAL_zx] [NAME ...]
    python benchmarks/zexus.py --quotas

For the peer, install `zexus` from PyPI in a virtual environment of its own. Times are CPU times,
the best of several interleaved runs, and leave out start-up. The Python programs are written as
the Zexus ones are: what is in a function there is in a function here.
"""

import argparse
import io
import multiprocessing
import os
import resource
import statistics
import subprocess
import tempfile
import time

from ringfence import InterpreterBuilder, LimitExceeded, Limits

ROUNDS = 3
GENEROUS = Limits(timeout=600, steps=10**12, memory=1 << 30)

# For each program: its size, a smaller one that the peer finishes, the Zexus and the Python.
PROGRAMS = {
    "fib": (
        27,
        18,
        """
action fib(n) {
  if n < 2 {
    return n
  }
  return fib(n - 1) + fib(n - 2)
}
print(fib(SIZE))
""",
        """
def fib(n):
    if n < 2:
        return n
    return fib(n - 1) + fib(n - 2)
print(fib(SIZE))
""",
    ),
    "top-level loop": (
        400_000,
        40_000,
        """
let total = 0
let i = 0
while i < SIZE {
  total = total + i * i % 7
  i = i + 1
}
print(total)
""",
        """
total = 0
i = 0
while i < SIZE:
    total = total + i * i % 7
    i = i + 1
print(total)
""",
    ),
    "sieve": (
        300_000,
        10_000,
        """
action sieve(n) {
  let flags = []
  for each i in range(n) {
    flags.push(true)
  }
  let count = 0
  for each i in range(2, n) {
    if flags[i] {
      count = count + 1
      let j = i * i
      while j < n {
        flags[j] = false
        j = j + i
      }
    }
  }
  return count
}
print(sieve(SIZE))
""",
        """
def sieve(n):
    flags = []
    for i in range(n):
        flags.append(True)
    count = 0
    for i in range(2, n):
        if flags[i]:
            count = count + 1
            j = i * i
            while j < n:
                flags[j] = False
                j = j + i
    return count
print(sieve(SIZE))
""",
    ),
    "insertion sort": (
        1200,
        150,
        """
action run(n) {
  let xs = []
  for each i in range(n) {
    xs.push(i * 7919 % 1009)
  }
  for each i in range(1, len(xs)) {
    let item = xs[i]
    let j = i
    while j > 0 && xs[j - 1] > item {
      xs[j] = xs[j - 1]
      j = j - 1
    }
    xs[j] = item
  }
  return xs[0] + xs[n - 1]
}
print(run(SIZE))
""",
        """
def run(n):
    xs = []
    for i in range(n):
        xs.append(i * 7919 % 1009)
    for i in range(1, len(xs)):
        item = xs[i]
        j = i
        while j > 0 and xs[j - 1] > item:
            xs[j] = xs[j - 1]
            j = j - 1
        xs[j] = item
    return xs[0] + xs[n - 1]
print(run(SIZE))
""",
    ),
    "word count": (
        200_000,
        10_000,
        """
action run(n) {
  let seen = {}
  for each i in range(n) {
    let word = "w" + string(i % 500)
    seen[word] = seen.get(word, 0) + 1
  }
  return len(seen) + seen["w7"]
}
print(run(SIZE))
""",
        """
def run(n):
    seen = {}
    for i in range(n):
        word = "w" + str(i % 500)
        seen[word] = seen.get(word, 0) + 1
    return len(seen) + seen["w7"]
print(run(SIZE))
""",
    ),
    "strings": (
        40_000,
        2000,
        """
action run(n) {
  let out = ""
  for each i in range(n) {
    let line = "item ${i}, of ${n}"
    let parts = line.split(", ")
    let head = parts[0]
    let tail = parts[1]
    if head.ends_with("7") {
      out = out + tail.upper()
    }
    if line.contains("99") {
      out = out + tail.replace("of", "/")
    }
  }
  return len(out)
}
print(run(SIZE))
""",
        """
def run(n):
    out = ""
    for i in range(n):
        line = f"item {i}, of {n}"
        parts = line.split(", ")
        head = parts[0]
        tail = parts[1]
        if head.endswith("7"):
            out = out + tail.upper()
        if "99" in line:
            out = out + tail.replace("of", "/")
    return len(out)
print(run(SIZE))
""",
    ),
    "closures": (
        200_000,
        10_000,
        """
action run(n) {
  let k = 3
  let scaled = range(n).map(x => x * k)
  let even = scaled.filter(x => x % 2 == 0)
  return even.reduce((a, b) => a + b, 0)
}
print(run(SIZE))
""",
        """
from functools import reduce
def run(n):
    k = 3
    scaled = list(map(lambda x: x * k, list(range(n))))
    even = list(filter(lambda x: x % 2 == 0, scaled))
    return reduce(lambda a, b: a + b, even, 0)
print(run(SIZE))
""",
    ),
    "mandelbrot": (
        120,
        20,
        """
action run(n) {
  let inside = 0
  for each row in range(n) {
    for each col in range(n) {
      let cr = col * 3.0 / n - 2.0
      let ci = row * 2.0 / n - 1.0
      let x = 0.0
      let y = 0.0
      let k = 0
      while k < 50 && x * x + y * y < 4.0 {
        let t = x * x - y * y + cr
        y = 2.0 * x * y + ci
        x = t
        k = k + 1
      }
      if k == 50 {
        inside = inside + 1
      }
    }
  }
  return inside
}
print(run(SIZE))
""",
        """
def run(n):
    inside = 0
    for row in range(n):
        for col in range(n):
            cr = col * 3.0 / n - 2.0
            ci = row * 2.0 / n - 1.0
            x = 0.0
            y = 0.0
            k = 0
            while k < 50 and x * x + y * y < 4.0:
                t = x * x - y * y + cr
                y = 2.0 * x * y + ci
                x = t
                k = k + 1
            if k == 50:
                inside = inside + 1
    return inside
print(run(SIZE))
""",
    ),
    "trees": (
        15,
        10,
        """
action grow(depth) {
  if depth == 0 {
    return {"left": null, "right": null}
  }
  return {"left": grow(depth - 1), "right": grow(depth - 1)}
}
action count(tree) {
  if tree.left == null {
    return 1
  }
  return 1 + count(tree.left) + count(tree.right)
}
print(count(grow(SIZE)))
""",
        """
def grow(depth):
    if depth == 0:
        return {"left": None, "right": None}
    return {"left": grow(depth - 1), "right": grow(depth - 1)}
def count(tree):
    if tree["left"] is None:
        return 1
    return 1 + count(tree["left"]) + count(tree["right"])
print(count(grow(SIZE)))
""",
    ),
    "long integers": (
        20_000,
        2000,
        """
action run(n) {
  let a = 0
  let b = 1
  for each i in range(n) {
    let next = a + b
    a = b
    b = next
  }
  return a % 1000003
}
print(run(SIZE))
""",
        """
def run(n):
    a = 0
    b = 1
    for i in range(n):
        following = a + b
        a = b
        b = following
    return a % 1000003
print(run(SIZE))
""",
    ),
    "entities": (
        100_000,
        5000,
        """
entity Tile {
  w: integer
  h: integer
  action area() {
    return this.w * this.h
  }
}
action run(n) {
  let total = 0
  for each i in range(n) {
    let tile = Tile(i, 3)
    total = total + tile.area()
  }
  return total
}
print(run(SIZE))
""",
        """
class Tile:
    def __init__(self, w, h):
        self.w = w
        self.h = h
    def area(self):
        return self.w * self.h
def run(n):
    total = 0
    for i in range(n):
        tile = Tile(i, 3)
        total = total + tile.area()
    return total
print(run(SIZE))
""",
    ),
}

SHARED = "let a = [1]; let b = [1]; for i in range(60) { a = [a, a]; b = [b, b] }"
GREEDY = {
    "endless loop": "while true { }",
    "huge power": "7 ** 10 ** 8",
    "squaring": "let n = 3; while true { n = n * n }",
    "huge decimal": 'string(from_hex("f" * 1000000))',
    "growing integers": "let xs = []; let n = 1; while true { n += n; xs.push(n) }",
    "huge repeat": '"x" * 10 ** 10',
    "huge range": "range(10 ** 9)",
    "many ranges": "let xs = []; while true { xs.push(range(100000)) }",
    "doubling string": 'let s = "x"; while true { s = s + s }',
    "doubling list": "let xs = [1]; while true { xs = xs + xs }",
    "pushing": "let xs = []; while true { xs.push(1) }",
    "small maps": "let xs = []; while true { xs.push({k: 1}) }",
    "colliding keys": "let m = {}; while true { m[len(m) * (2 ** 61 - 1)] = 1 }",
    "sorting": "let xs = range(200000).map(x => random()); while true { sort(xs) }",
    "sleep": "sleep(100)",
    "shared print": f"{SHARED}; print(a)",
    "shared compare": f"{SHARED}; a == b",
}

INTEGER = 'let n = from_hex("f" * 200000); let xs = []'
HUGE_INTEGER = 'let n = from_hex("f" * 20000000)'
STRINGS = 'let s = "x" * 30000000; let t = "x" * 29999999 + "x"; let m = {}; m[s] = 1'
COLLIDING = "let p = 2 ** 61 - 1; let m = {}; for i in range(6000) { m[i * p] = 1 }"
LIST = "let big = range(1000000); let xs = []"
BACK = "action f(d) { if d { f(d - 1); WORK } }; while true { f(4000) }"
UNWIND = 'action f(d) { try { if d { f(d - 1) } } catch { WORK }; throw "" }; f(4000)'
BURST = "for i in range(3000) { }; while true { WORK }"  # cheap steps first, to lull the meter
KEEP = "while true { xs.push(WORK) }"
# What runs before the block, the shape of its body, the work in that, and its memory in MiB.
INHERITED = {
    "integer, way back": (HUGE_INTEGER, BACK, "n + 1; n - 1", 128),
    "integer, kept": (INTEGER, KEEP, "n + 1", 1),
    "integer, grown": (
        "let n = 1; for i in range(100000) { n += n }; let xs = []",
        KEEP,
        "n + 1",
        1,
    ),
    "integer as a key": (f"{HUGE_INTEGER}; let m = {{}}", BURST, "m[n];" * 30, 1),
    "compared strings": (STRINGS, BURST, "s == t; s < t;" * 15, 1),
    "long keys": (STRINGS, BURST, "m[t];" * 30, 1),
    "long keys, way back": (STRINGS, BACK, "m[t] = 1;" * 20, 128),
    "long keys, unwinding": (STRINGS, UNWIND, "m[t]; m[t]", 128),
    "colliding lookups": (COLLIDING, BURST, "m[-1]; m.has(p * 7000);" * 15, 1),
    "appending": (STRINGS, BURST, 's += "y"', 1),
    "printing": (LIST, BURST, "print(big)", 1),
    "membership": (LIST, BURST, "big.contains(-1.5)", 1),
    "copying out": (LIST, "WORK", "big", 1),
    "undo copy": (LIST, BURST, "big[0] = 1", 1),
    "undoing": (LIST, BURST, "big[0] = 1", 128),
    "older data": (LIST, f"let alias = big; {KEEP}", '"x" * 100000', 1),
    "host's results": ("let xs = []", KEEP, "text()", 1),
    "flat list": ("let xs = []", KEEP, "1", 1),
    "freeing": ("let xs = []", KEEP, "[]", 128),
}


def zexus(source, limits=None):
    out = io.StringIO()
    builder = InterpreterBuilder(language="zexus").with_stdout(out)
    interpreter = (builder.with_limits(limits) if limits else builder).build()
    start = time.process_time()
    interpreter.eval_str(source)
    return time.process_time() - start, out.getvalue().strip()


def python(source):
    printed = []
    start = time.process_time()
    exec(source, {"print": printed.append})
    return time.process_time() - start, str(printed[0])


def best(*runs, rounds=ROUNDS):
    """The least time of each run. All must print the same."""
    results = [[run() for run in runs] for _ in range(rounds)]
    assert len({output for each in results for _, output in each}) == 1, results
    return [min(seconds for seconds, _ in column) for column in zip(*results, strict=True)]


def original(program, source, *flags):
    with tempfile.TemporaryDirectory() as folder:
        with open(os.path.join(folder, "program.zx"), "w") as file:
            file.write(source)
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        done = subprocess.run(
            [program, "run", *flags, "program.zx"],
            cwd=folder,
            env={**os.environ, "HOME": folder},
            capture_output=True,
            text=True,
            timeout=60,
        )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return seconds, done.stdout.splitlines()


def against_python(names):
    print(f"{'':16}{'x Python':>10}{'metered':>10}{'in a block':>12}   (the last two: x unmetered)")
    rows = []
    for name in names:
        size, _, *sources = PROGRAMS[name]
        ours, plain = (source.replace("SIZE", str(size)) for source in sources)
        blocked = f'sandbox(timeout = 600, memory = "1G") {{ {ours} }}'
        base, free, metered, confined = best(
            lambda: python(plain),  # noqa: B023 - called before the loop goes on
            lambda: zexus(ours),  # noqa: B023
            lambda: zexus(ours, GENEROUS),  # noqa: B023
            lambda: zexus(blocked),  # noqa: B023
        )
        rows.append((free / base, metered / free, confined / free))
        print("{:16}{:10.2f}{:10.2f}{:12.2f}".format(name, *rows[-1]))
    for label, summary in (("geometric mean", statistics.geometric_mean), ("worst", max)):
        print("{:16}{:10.2f}{:10.2f}{:12.2f}".format(label, *map(summary, zip(*rows, strict=True))))
    print(f"{'target':16}{'5, aim 3':>10}{2:10}{2:12}")


def entering():
    count = 20_000
    loop = f"for i in range({count}) {{ BODY }}"
    full, empty = best(
        lambda: zexus(loop.replace("BODY", "sandbox { }")), lambda: zexus(loop.replace("BODY", ""))
    )
    print(f"\nentering an empty block: {(full - empty) / count * 1e6:.1f} us (target: under 20)")


def against_original(program, names):
    """The original's default engine, or its other one where the first gives a wrong answer."""
    print(f"\n{'':16}{'x faster than the original':>26}")
    engines = ("--use-vm", "--no-vm")
    start_up = {e: min(original(program, "print(1)", e)[0] for _ in range(2)) for e in engines}
    ratios = []
    for name in names:
        _, size, source, _ = PROGRAMS[name]
        source = source.replace("SIZE", str(size))
        ours, answer = min(zexus(source) for _ in range(ROUNDS))
        for engine in engines:
            theirs, lines = original(program, source, engine)
            if answer in lines:
                ratios.append(max(theirs - start_up[engine], 1e-3) / ours)
                print(f"{name:16}{ratios[-1]:26.0f}   {engine}")
                break
        else:
            print(f"{name:16}   left out: the original does not give the right answer")
    if ratios:
        print(f"{'geometric mean':16}{statistics.geometric_mean(ratios):26.0f}   (target: 50)")


def resident(field):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith(field))


def run_greedy(before, body, memory, timeout=1):
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))  # in case the quota fails
    interpreter = InterpreterBuilder(language="zexus").build()
    interpreter.register_fn("text", lambda: "x" * (memory // 5))
    interpreter.eval_str("sandbox { random(); range(99999) }")  # loads what is imported lazily
    block = f"sandbox(timeout = {timeout}, memory = {memory}) {{ {body} }}"
    interpreter.eval_str(f"{before}; action run() {{ {block} }}")
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")  # forgets the peak so far
    base, start = resident("VmRSS"), time.monotonic()
    try:
        interpreter.eval_str("run()")
    except LimitExceeded as error:
        overrun = max(time.monotonic() - start - timeout, 0)
        return overrun * 1000, (resident("VmHWM") - base) / memory, error.denial.target
    raise AssertionError(f"no limit ended {body}")


def quotas():
    """Each program runs in a process of its own, whose peak memory is then the program's."""
    programs = {name: ("", body, 32 << 20) for name, body in GREEDY.items()}
    for name, (before, shape, work, mebibytes) in INHERITED.items():
        programs[name] = before, shape.replace("WORK", work), mebibytes << 20
    print(f"{'':22}{'overrun, ms':>12}{'growth, x quota':>17}  ended by")
    with multiprocessing.Pool(1, maxtasksperchild=1) as pool:
        for name, program in programs.items():
            result = pool.apply_async(run_greedy, program).get(60)
            print("{:22}{:12.0f}{:17.2f}  {}".format(name, *result))
    print(f"{'target':22}{250:12}{3:17}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peer", help="the zx command of the original")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(PROGRAMS))
    parser.add_argument("--quotas", action="store_true", help="measure how well quotas hold")
    args = parser.parse_args()
    if args.quotas:
        quotas()
        return
    names = args.names or list(PROGRAMS)
    against_python(names)
    entering()
    if args.peer:
        against_original(os.path.abspath(args.peer), names)
    else:
        print("the original was not run: name its zx command with --peer")


if __name__ == "__main__":
    main()
