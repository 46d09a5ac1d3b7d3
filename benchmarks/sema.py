"""Sema beside the same programs in plain Python, and its other speed targets.

Each figure is the best of a few interleaved runs, in CPU time. Name programs to run only those.
`--quotas` measures instead how far blocks pass their limits, each in a process of its own.
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial

from ringfence import Interpreter, InterpreterBuilder, Limits

ROWS = 1_000_000


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def tak(x, y, z):
    return tak(tak(x - 1, y, z), tak(y - 1, z, x), tak(z - 1, x, y)) if y < x else z


def is_safe(column, placed):
    distance = 1
    for other in placed:
        if other == column or other == column + distance or other == column - distance:
            return False
        distance += 1
    return True


def queens(n, placed=()):
    if len(placed) == n:
        return 1
    count = 0
    for column in range(n):
        if is_safe(column, placed):
            count += queens(n, (column, *placed))
    return count


def make_sum(a, b):
    return b if a == 0 else a if b == 0 else ("+", a, b)


def make_product(a, b):
    if a == 0 or b == 0:
        return 0
    return b if a == 1 else a if b == 1 else ("*", a, b)


def derive(form):
    if type(form) is int:
        return 0
    if type(form) is str:
        return 1 if form == "x" else 0
    if form[0] == "+":
        return make_sum(derive(form[1]), derive(form[2]))
    return make_sum(make_product(form[1], derive(form[2])), make_product(derive(form[1]), form[2]))


def derivatives(times):
    form = ("+", ("*", 3, ("*", "x", "x")), ("+", ("*", "a", ("*", "x", "x")), ("*", "b", "x")))
    for _ in range(times):
        result = derive(derive(form))
    return len(result)


def tally(count):
    totals = {}
    for i in range(count):
        row = {"id": i * 7 % 1000, "amount": i}
        totals[row["id"]] = totals.get(row["id"], 0) + row["amount"]
    return totals[7]


def pipeline(count):
    squares = list(map(lambda x: x * x, range(count)))  # noqa: C417 - as the Sema program does
    total = 0
    for each in filter(lambda x: x % 3 == 0, squares):
        total += each
    return total


def aggregate(path):
    stations = {}
    with open(path) as lines:
        for line in lines:
            name, text = line.rstrip("\n").split(";")
            value = float(text)
            old = stations.get(name)
            if old is None:
                stations[name] = (value, value, value, 1)
            else:
                stations[name] = (
                    min(old[0], value),
                    max(old[1], value),
                    old[2] + value,
                    old[3] + 1,
                )
    return stations["station7"][3]


SEMA = """
(define (fib n) (if (< n 2) n (+ (fib (- n 1)) (fib (- n 2)))))

(define (tak x y z)
  (if (< y x) (tak (tak (- x 1) y z) (tak (- y 1) z x) (tak (- z 1) x y)) z))

(define (safe? column placed distance)
  (or (null? placed)
      (let ((other (car placed)))
        (and (not (or (= other column)
                      (= other (+ column distance))
                      (= other (- column distance))))
             (safe? column (cdr placed) (+ distance 1))))))
(define (place n placed)
  (if (= (length placed) n)
      1
      (let loop ((column 0) (count 0))
        (cond ((= column n) count)
              ((safe? column placed 1) (loop (+ column 1) (+ count (place n (cons column placed)))))
              (else (loop (+ column 1) count))))))
(define (queens n) (place n '()))

(define (make-sum a b) (cond ((equal? a 0) b) ((equal? b 0) a) (else (list '+ a b))))
(define (make-product a b)
  (cond ((or (equal? a 0) (equal? b 0)) 0)
        ((equal? a 1) b)
        ((equal? b 1) a)
        (else (list '* a b))))
(define (derive form)
  (cond ((number? form) 0)
        ((symbol? form) (if (eq? form 'x) 1 0))
        ((eq? (car form) '+) (make-sum (derive (cadr form)) (derive (caddr form))))
        (else (make-sum (make-product (cadr form) (derive (caddr form)))
                        (make-product (derive (cadr form)) (caddr form))))))
(define (derivatives times)
  (do ((i 0 (+ i 1))
       (result nil (derive (derive '(+ (* 3 (* x x)) (+ (* a (* x x)) (* b x)))))))
      ((= i times) (length result))))

(define (tally count)
  (let loop ((i 0) (totals {}))
    (if (= i count)
        (get totals 7)
        (let ((row {:id (mod (* i 7) 1000) :amount i}))
          (loop (+ i 1) (assoc totals (:id row) (+ (get totals (:id row) 0) (:amount row))))))))

(define (pipeline count)
  (foldl + 0 (filter (fn (x) (= (mod x 3) 0)) (map (fn (x) (* x x)) (range count)))))

(define (aggregate path)
  (define (add stations line)
    (let* ((parts (string/split line ";"))
           (name (car parts))
           (value (string->number (cadr parts)))
           (old (get stations name)))
      (assoc stations name
             (if (nil? old)
                 [value value value 1]
                 [(min (nth old 0) value) (max (nth old 1) value)
                  (+ (nth old 2) value) (+ (nth old 3) 1)]))))
  (nth (get (file/fold-lines path add {}) "station7") 3))

(define (build n xs) (if (= n 0) xs (build (- n 1) (cons n xs))))
(define (walk xs n) (if (null? xs) n (walk (cdr xs) (+ n 1))))
(define (fill n m) (if (= n 0) (length m) (fill (- n 1) (assoc m n n))))
(define (blocks n) (dotimes (i n) (sandbox)))
"""


def best(*bodies, runs=3):
    """The least CPU time of each body, and what each returned."""
    times, results = [float("inf")] * len(bodies), [None] * len(bodies)
    for _ in range(runs):
        for at, body in enumerate(bodies):
            start = time.process_time()
            results[at] = body()
            times[at] = min(times[at], time.process_time() - start)
    return times, results


def programs(free, metered, path, chosen):
    table = [
        (fib, 27),
        (tak, 22, 16, 8),
        (queens, 8),
        (derivatives, 6000),
        (tally, 150_000),
        (pipeline, 300_000),
        (aggregate, path),
    ]
    ratios = []
    print(f"{'program':<13}{'Python':>9}{'Sema':>9}{'ratio':>8}{'metering':>10}")
    for function, *args in table:
        name = function.__name__
        if chosen and name not in chosen:
            continue
        bodies = [function, free.global_env[name], metered.global_env[name]]
        calls = [partial(body, *args) for body in bodies]
        (python, sema, limited), results = best(*calls, runs=2 if function is aggregate else 4)
        assert len(set(results)) == 1, results
        ratios.append(sema / python)
        print(
            f"{name:<13}{python:>8.3f}s{sema:>8.3f}s{sema / python:>7.1f}x{limited / sema:>9.2f}x"
        )
    mean = statistics.geometric_mean(ratios)
    print(f"geometric mean {mean:.1f}x Python (target 5x, aim 3x); metering: target 2x")


def growth(sema):
    print("\ntime at 10 times the size, from 10,000 to 100,000 to 1,000,000 (linear is about 10x)")
    for name, source in (
        ("cons", "(length (build {} '()))"),
        ("cdr", "(walk (range {}) 0)"),
        ("assoc", "(fill {} {{}})"),
    ):
        calls = [partial(sema.eval_str, source.format(10**power)) for power in (4, 5, 6)]
        (small, medium), _ = best(*calls[:2])
        (large,), _ = best(calls[2], runs=1)
        print(f"{name:<13}{medium / small:>5.1f}x{large / medium:>6.1f}x")


def child_time(environment, *command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=environment)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def start_up(sema):
    (fresh, first, entry), _ = best(
        lambda: [Interpreter() for _ in range(200)],
        lambda: [Interpreter().eval_str("(+ 1 2)") for _ in range(200)],
        lambda: sema.eval_str("(blocks 5000)"),
    )
    print(f"\nfresh interpreter {fresh * 5:.3f} ms, {first * 5:.3f} ms with (+ 1 2) (target 1 ms)")
    print(f"empty block {entry * 200:.1f} us (target 20 us)")
    command = os.path.join(os.path.dirname(sys.executable), "sema")
    with tempfile.TemporaryDirectory() as cache:  # bytecode, as an installed package has
        env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        commands = ((sys.executable, "-c", "pass"), (command, "-e", "(+ 1 2)"))
        pairs = [[child_time(env, *each) for each in commands] for _ in range(15)]
    python, ours = map(min, zip(*pairs, strict=True))
    print(f"sema -e '(+ 1 2)' {ours / python:.1f}x python -c pass (target 6x)")


TEXTS = '(define s (string/repeat "a" 30000000)) (define t (str (substring s 1) "a"))'
ITEMS = "(define xs (range 1000000))"
LINKS = "(define xs (foldl (fn (xs i) (cons i xs)) '() (range 100000)))"
TABLE = "(define m (foldl (fn (m i) (assoc m i i)) {} (range 300000)))"
BACK = "(define (back n) (if (= n 0) '() (let ((below (back (- n 1)))) %s)))"
ROW = "(define row (frequencies (range 31)))"
# By name: what the block inherits, and its body.
STRAINS = {
    "compare": (TEXTS, "(while #t (equal? s t))"),
    "look up": (TEXTS + "(define m {s 1})", "(while #t (get m t))"),
    "search": (TEXTS, '(let ((xs (make-list 999 t))) (while #t (member (str s) xs)))'),
    "intern": (TEXTS + "(define k (string->symbol s))", "(while #t (string->symbol t))"),
    "back: compare": (TEXTS + "(define m {s 1})" + BACK % "(get m t)", "(back 4000)"),
    "back: copy": (TEXTS + BACK % "(cons (substring s 0 99999) below)", "(back 4000)"),
    "back: long": (ROW + BACK % f"[below {'(assoc row 0 n) ' * 300}]", "(back 4000)"),
    "copy list": (ITEMS, "(map (fn (i) (reverse xs)) (range 99))"),
    "grow list": (ITEMS, "(let go ((ys xs)) (go (cons 1 ys)))"),
    "flatten links": (LINKS, "(let go ((ys xs)) (last ys) (go (cdr ys)))"),
    "grow map": (TABLE, "(let go ((m m) (i -1)) (go (assoc m i i) (- i 1)))"),
    "fill map": ("", "(let go ((m {}) (i 0)) (go (assoc m i nil) (+ i 1)))"),
    "sort maps": ("(define ms (map (fn (i) (frequencies (range 999))) (range 500)))",
                  "(for-each keys ms)"),
    "from the host": ("", "(let go ((kept '())) (go (cons (fetch) kept)))"),
}  # fmt: skip


def peak():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) << 10


def strain(name, quota):
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    outer, body = STRAINS[name]
    sema = Interpreter()
    sema.register_fn("fetch", lambda: [str(n) * 99 for n in range(999)])
    sema.eval_str(outer + "(try (back 1) (catch e e)) (sandbox (range 99999) 1)")
    block = f"(try (sandbox {{:timeout 1 :memory {quota}}} {body} :ended) (catch e (:limit e)))"
    with open("/proc/self/clear_refs", "w") as control:
        control.write("5")  # starts the peak afresh
    before, start = peak(), time.monotonic()
    ending = sema.eval_str(block)
    late, growth = max(time.monotonic() - start - 1, 0), (peak() - before) / int(quota)
    print(f"{ending!s:>10}{late * 1000:>6.0f} ms{growth:>5.1f}x", end="")


def quotas():
    print("how a block of one second ends, how late (target 250 ms), and growth (target 3x)")
    print(f"{'':<14}{'in 2 MiB':>25}{'in 128 MiB':>25}")
    for name in STRAINS:
        print(f"{name:<14}", end="", flush=True)
        for quota in (2 << 20, 128 << 20):
            subprocess.run([sys.executable, __file__, "--strain", name, str(quota)], check=True)
        print()


def main(chosen):
    free = Interpreter()
    limits = Limits(timeout=600, steps=10**12, memory=1 << 30)
    metered = InterpreterBuilder().with_limits(limits).build()
    free.eval_str(SEMA)
    metered.eval_str(SEMA)
    with tempfile.NamedTemporaryFile("w") as rows:
        if not chosen or "aggregate" in chosen:
            rows.writelines(f"station{i * 31 % 400};{i * 17 % 999 / 10}\n" for i in range(ROWS))
            rows.flush()
        programs(free, metered, rows.name, chosen)
    if not chosen:
        growth(free)
        start_up(free)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--strain"]:
        strain(*sys.argv[2:])
    elif sys.argv[1:] == ["--quotas"]:
        quotas()
    else:
        main(sys.argv[1:])
