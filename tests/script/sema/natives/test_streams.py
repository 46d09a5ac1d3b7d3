"""The natives for standard input and output."""

import io
import os

import pytest

from ringfence import InterpreterBuilder, LimitExceeded, Limits, ScriptError


def run(source, stdin=None, limits=None):
    out, err = io.StringIO(), io.StringIO()
    builder = InterpreterBuilder().with_stdout(out).with_stderr(err)
    builder.with_stdin(stdin or io.StringIO()).with_limits(limits or Limits(output=None))
    return builder.build().eval_str(source), out.getvalue(), err.getvalue()


def test_writing():
    source = '(display "a" 1) (println "b" \'("c")) (print "d" :e) (newline) (println)'
    assert run(source) == (None, 'a 1b ("c")\n"d" :e\n\n', "")
    assert run('(print-error "a" 1) (println-error "b")') == (None, "", "a 1b\n")


def test_a_spinner_leaves_only_its_last_words_in_a_log():
    source = '(term/spinner-stop (term/spinner-start "busy") {:symbol "✔" :text "done"})'
    assert run(source) == (None, "", "✔ done\n")


def test_a_block_cannot_stop_an_outer_spinner_or_leave_its_own():
    source = """(define id (term/spinner-start "outer"))
                (dotimes (_ 20)
                  (sandbox (term/spinner-start "x") (term/spinner-stop id {:text "no"})))
                (term/spinner-stop id {:text "yes"})"""
    assert run(source)[2] == "yes\n"


@pytest.fixture
def pipe():
    reader, writer = os.pipe()
    with open(reader, newline="") as stream, open(writer, "wb", buffering=0) as sink:
        yield stream, sink


@pytest.mark.parametrize("limits", [None, Limits(timeout=60)])
def test_reading(limits, pipe):
    stream, sink = pipe
    sink.write("é\r\n\nb\nc\nd".encode())
    sink.close()
    source = "(list (read-line) (read-line) (read-line) (read-stdin) (read-line) (read-stdin))"
    assert run(source, stream, limits)[0] == ["é", "", "b", "c\nd", "", ""]


@pytest.mark.parametrize("limits", [None, Limits(timeout=60)])
def test_input_that_is_not_text(limits, pipe):
    pipe[1].write(b"\xff\n")
    with pytest.raises(ScriptError, match="read-line: stream did not contain valid UTF-8"):
        run("(read-line)", pipe[0], limits)


def test_waiting_for_input_ends_at_the_deadline(pipe):
    with pytest.raises(LimitExceeded, match="timeout"):
        run("(read-line)", pipe[0], Limits(timeout=0.1))
