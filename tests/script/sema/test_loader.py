"""`load` and `import`."""

import io

import pytest

from ringfence import (
    Caps,
    Interpreter,
    InterpreterBuilder,
    Keyword,
    PermissionDenied,
    Sandbox,
    ScriptError,
)


@pytest.fixture
def write(scratch, monkeypatch):
    monkeypatch.chdir(scratch)

    def write(name, text):
        path = scratch / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


def run(source):
    return Interpreter().eval_str(source)


def test_load_evaluates_in_the_current_scope_and_gives_the_last_value(write):
    write("a.sema", "(define y (+ x 1)) (* y 2)")
    assert run('(define (f x) (list (load "a.sema") y)) (list (f 1) (try y (catch e 0)))') == [
        [4, 2],
        0,
    ]


def test_load_as_a_value_gives_the_forms(write):
    write("a.sema", "(+ 1 2) 3")
    assert run('(str (apply load (list "a.sema")))') == "((+ 1 2) 3)"


def test_paths_are_relative_to_the_file_being_evaluated(write):
    write("lib/a.sema", '(import "b.sema") (define a (+ b (load "c.sema")))')
    write("lib/b.sema", "(define b 1)")
    write("lib/c.sema", "2")
    assert run('(import "lib/a.sema") a') == 3
    assert Interpreter().eval_file(write("lib/main.sema", '(load "c.sema")')) == 2


def test_a_module_exports_only_its_list_and_keeps_its_own_scope(write):
    write(
        "m.sema", "(module m (export next absent) (define n 0) (define (next) (set! n (+ n 1)) n))"
    )
    source = '(define n 50) (import "m.sema") (list (next) (next) n (try absent (catch e :none)))'
    assert run(source) == [1, 2, 50, Keyword("none")]


def test_a_module_sees_only_the_built_ins(write):
    write("m.sema", "(define seen (try secret (catch e (car '(:hidden)))))")
    assert run('(define secret 1) (define car 0) (import "m.sema") seen') == Keyword("hidden")


def test_a_module_sees_the_functions_of_the_host(write):
    write("m.sema", "(define x (two))")
    interpreter = Interpreter()
    interpreter.register_fn("two", lambda: 2)
    assert interpreter.eval_str('(import "m.sema") x') == 2


def test_names_can_be_chosen(write):
    write("m.sema", "(define a 1) (define b 2)")
    assert run('(list (import "m.sema" a) a (try b (catch e 0)))') == [None, 1, 0]
    with pytest.raises(ScriptError, match="import: module does not export 'c'"):
        run('(import "m.sema" c)')


def test_macros_can_be_imported(write):
    write("m.sema", "(module m (export twice) (defmacro twice (x) `(list ,x ,x)))")
    assert run('(define (f) (twice 1)) (import "m.sema") (f)') == [1, 1]


def test_a_module_runs_once_for_each_real_path(write, scratch):
    (scratch / "link.sema").symlink_to(write("m.sema", '(display "ran")'))
    output = io.StringIO()
    interpreter = InterpreterBuilder().with_stdout(output).build()
    interpreter.eval_str('(import "m.sema") (import "./m.sema") (import "link.sema")')
    assert output.getvalue() == "ran"


def test_a_cycle_is_named_and_a_failed_import_can_be_tried_again(write):
    a, b = write("a.sema", '(import "b.sema")'), write("b.sema", '(import "a.sema")')
    interpreter = Interpreter()
    with pytest.raises(ScriptError) as raised:
        interpreter.eval_str('(import "a.sema")')
    assert str(raised.value) == f"Eval error: cyclic import detected: {a} -> {b} -> {a}"
    write("b.sema", "(define x 1)")
    assert interpreter.eval_str('(import "a.sema") x') == 1


def test_a_file_that_loads_itself_ends_with_a_clear_error(write):
    write("a.sema", '(load "a.sema")')
    with pytest.raises(ScriptError, match="maximum eval depth exceeded"):
        run('(load "a.sema")')


@pytest.mark.parametrize("form", ["load", "import"])
def test_a_missing_file_is_an_io_error(write, form):
    with pytest.raises(ScriptError) as raised:
        run(f'({form} "absent")')
    assert str(raised.value) == f"IO error: {form} absent: No such file or directory (os error 2)"


def test_traces_name_the_file(write):
    path = write("m.sema", "(define (f)\n  (car))")
    frames = run('(import "m.sema") (try (f) (catch e (map :file (:stack-trace e))))')
    assert frames == [str(path), None]


ROUTES = [
    '(load "m.sema")',
    '(import "m.sema")',
    '(eval \'(load "m.sema"))',
    '((fn () (import "m.sema")))',
    '(map load (list "m.sema"))',
    '(defmacro m () (load "m.sema")) ((fn () (m)))',
]


@pytest.mark.parametrize("source", ROUTES)
def test_every_route_needs_fs_read(write, source):
    write("m.sema", "1")
    run(source)
    with pytest.raises(PermissionDenied, match="requires 'fs-read' capability"):
        Interpreter.new_with_sandbox(Sandbox.deny(Caps.FS_READ)).eval_str(source)


@pytest.mark.parametrize("source", ROUTES)
def test_every_route_obeys_allowed_paths(write, source, scratch, outside):
    write("m.sema", "1")
    InterpreterBuilder().with_allowed_paths([scratch]).build().eval_str(source)
    with pytest.raises(PermissionDenied, match="outside allowed directories"):
        InterpreterBuilder().with_allowed_paths([outside]).build().eval_str(source)


def test_load_is_refused_before_its_path_is_evaluated():
    with pytest.raises(PermissionDenied):
        Interpreter.new_with_sandbox(Sandbox.deny(Caps.FS_READ)).eval_str("(load (throw 1))")


def test_a_block_cannot_use_or_change_what_was_imported(write):
    write("m.sema", "(define n 0) (define (next) (set! n (+ n 1)) n)")
    interpreter = Interpreter()
    inside = '(sandbox {:allow [:fs-read]} (import "m.sema") (next) next)'
    assert interpreter.eval_str(f'(define left {inside}) (import "m.sema") (next)') == 1
    assert interpreter.eval_str(f"{inside} (list (next) (left))") == [2, 2]
    with pytest.raises(PermissionDenied):
        interpreter.eval_str('(sandbox (import "m.sema"))')


TEXT = '; é\n(define s "a\nb")\n(str s "é")\n'


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_files_as_people_save_them(write, ending, encoding):
    path = write("a.sema", TEXT.replace("\n", ending).encode(encoding))
    assert run('(load "a.sema")') == Interpreter().eval_file(path) == "a\nbé"


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16-le", "utf-16-be"])
def test_other_encodings_are_refused_by_name(write, encoding):
    with pytest.raises(ScriptError, match="Save it as UTF-8"):
        Interpreter().eval_file(write("a.sema", TEXT.encode(encoding)))
