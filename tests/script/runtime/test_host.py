"""A limit has a line and a column wherever it is reached."""

import pytest

from ringfence import InterpreterBuilder, LimitExceeded, Limits

LANGUAGES = ("zexus", "sema")


def limited(language, **limits):
    return InterpreterBuilder(language=language).with_limits(Limits(**limits)).build()


def reached(run, *args):
    with pytest.raises(LimitExceeded) as caught:
        run(*args)
    return caught.value


@pytest.mark.parametrize(
    ("language", "source"), [("zexus", "1\n  while true { }"), ("sema", "1\n  (while #t 1)")]
)
def test_in_a_statement(language, source):
    error = reached(limited(language, steps=999, timeout=60).eval_str, source)
    assert (error.line, error.column) == (2, 3)


@pytest.mark.parametrize("language", LANGUAGES)
def test_while_reading(language, tmp_path):
    script = tmp_path / "long"
    script.write_text("[1]\n" * 5000)
    error = reached(limited(language, timeout=1e-9).eval_file, script)
    assert (error.line, error.column) == (1, 1)
    assert f"{script}:1:1" in error.traceback


@pytest.mark.parametrize(
    ("language", "source"), [("zexus", "range(9000)"), ("sema", "(range 9000)")]
)
def test_while_copying_the_value_for_the_host(language, source):
    interpreter = InterpreterBuilder(language=language).build()
    interpreter.global_env["big"] = interpreter.eval_str(source)
    interpreter._rt.sandbox = interpreter._rt.sandbox.replace(limits=Limits(steps=999))
    error = reached(interpreter.eval_str, "big")
    assert (error.line, error.column) == (1, 1)


def test_while_describing_another_error():
    source = "(define a (foldl (fn (a x) (list a a)) 1 (range 16)))\n(a)"
    error = reached(limited("sema", steps=999).eval_str, source)
    assert (error.line, error.column) == (2, 1)
