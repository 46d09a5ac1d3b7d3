"""The compiler's third layer: branches, loops, jumps and handlers."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import partial

from ringfence.script.zexus import syntax as s
from ringfence.script.zexus.emitter import Code, Frame
from ringfence.script.zexus.operations import Operations
from ringfence.script.zexus.resolver import Variable

PART = "<part>"

# Where a statement's value goes: nowhere, into a temporary's slot, or out of the function.
Target = str | None
RETURN = "<return>"
MOST_BLOCKS = 12  # past this, a loop or a `try` becomes a function; patterns need the rest
_MOST_ELIFS = 32  # past this, a chain starts again, since CPython recurses on each `else`

# A test, and then what to do if it holds. Both emit code when called.
_Choice = tuple[Callable[[], ast.expr], Callable[[], None]]


class Control(Operations):
    def statement(self, node: s.Node, target: Target) -> None:
        raise NotImplementedError

    def body(self, body: s.Body, target: Target) -> None:
        for node in body:
            in_use = self.frame.temporaries
            self.statement(node, target if node is body[-1] else None)
            self.frame.temporaries = in_use
        if not body:
            self.deliver(self.literal(None), target)

    def nested(self, body: s.Body, target: Target) -> list[ast.stmt]:
        with self.aside() as statements:
            self.body(body, target)
        return statements

    def deliver(self, code: Code, target: Target) -> None:
        if target == RETURN:
            self.jump("return", self.value(code).node)
        elif target is not None:
            self.keep(code, target)
        elif code.reading != "fixed":
            self.out.append(ast.Expr(code.node, **self.where))

    def choose(self, choices: Sequence[_Choice], otherwise: Callable[[], None]) -> None:
        """An `if` and its `elif`s. A test may need statements, so each goes in the last `else`."""
        start = self.out
        undecided = self.temporary() if len(choices) > _MOST_ELIFS else None
        if undecided:
            self.emit("U = False", U=undecided)
        for count, (test, then) in enumerate(choices):
            if count and count % _MOST_ELIFS == 0:
                self.emit("U = True", U=undecided)
                self.out = start
                self.emit("if U: U = False", U=undecided)
                self.out = start[-1].body  # type: ignore[attr-defined]
            in_use = self.frame.temporaries
            condition = test()
            with self.aside() as taken:
                then()
            self.frame.temporaries = in_use
            self.emit("if C: B", C=condition, B=taken)
            self.out = self.out[-1].orelse  # type: ignore[attr-defined]
        otherwise()
        self.out = start

    def test(self, node: s.Node) -> ast.expr:
        return self.expression(node).node

    def conditional(self, node: s.If, target: Target) -> None:
        choices = [
            (partial(self.test, branch.test), partial(self.body, branch.body, target))
            for branch in node.branches
        ]
        self.choose(choices, partial(self.body, node.otherwise, target))

    def match(self, node: s.Match, target: Target) -> None:
        subject = self.keep(self.expression(node.subject)).node

        def choice(arm: s.Branch) -> _Choice:
            bindings: dict[str, ast.expr] = {}

            def then() -> None:
                for name, value in bindings.items():
                    self.declare(name, value)
                self.body(arm.body, target)

            return lambda: self.fits(arm.test, subject, bindings), then

        def no_fit() -> None:
            self.locate(node.at)
            self.emit("raise no_fit(rt, X)", X=subject)

        self.choose([choice(arm) for arm in node.arms], no_fit)

    def fits(self, pattern: s.Node, value: ast.expr, bindings: dict[str, ast.expr]) -> ast.expr:
        self.locate(pattern.at)
        if isinstance(pattern, s.Literal):
            return self.make("X == Y", X=value, Y=self.literal(pattern.value).node)
        if isinstance(pattern, s.Name):
            if pattern.name != "_":
                bindings[pattern.name] = value
            return self.constant(True)
        assert isinstance(pattern, s.Shape)
        fields = self.temporary()
        details = [self.read(pattern.constructor).node, self.constant(len(pattern.parts))]
        tests = [self.make("(T := fields_of(X, A)) is not None", T=fields, X=value, A=details)]
        for position, part in enumerate(pattern.parts):
            field = self.make("T[N]", T=fields, N=self.constant(position))
            tests.append(self.fits(part, field, bindings))
        return self.make("True and A", A=tests)

    def while_loop(self, node: s.While) -> None:
        self.frame.blocks += 1
        with self.aside() as before:
            condition = self.test(node.test)
        self.frame.blocks -= 1
        body = self.loop_body(node)
        self.heavy(0)  # the test runs again after any call in the body
        # Not `while C`: CPython 3.11 never specializes a function that only loops in that way.
        self.emit("while True:\n A\n if not C: break\n B", A=before, C=condition, B=body)

    def for_loop(self, node: s.For) -> None:
        items, slots = self.keep(self.items(node)).node, []
        with self.aside() as binding:
            for name in node.names:
                variable = self.scope.variables[name]
                slots.append(self.loop_slot(variable))
                if variable.is_boxed:
                    self.put(variable, slots[-1])
                self.set_flag(variable, False)
        body = binding + self.loop_body(node)
        if len(slots) == 2:
            self.emit("for K, V in X: B", K=slots[0], V=slots[1], X=items, B=body)
        else:
            self.emit("for V in X: B", V=slots[0], X=items, B=body)

    def loop_body(self, node: s.While | s.For) -> list[ast.stmt]:
        self.frame.blocks += 1
        self.frame.loops += 1
        with self.aside() as body:
            self.locate(node.at)
            self.step()
            self.body(node.body, None)
        self.frame.blocks -= 1
        self.frame.loops -= 1
        self.locate(node.at)
        return body

    def loop_slot(self, variable: Variable) -> str:
        if variable.is_boxed:
            return self.temporary()
        self.effects += 1
        self.frame.assigned.add(variable.slot)
        return variable.slot

    def items(self, node: s.For) -> Code:
        source, paired = node.items, len(node.names) == 2
        match source:
            case s.Call(left=s.Name(name="range")) if not paired and 0 < len(source.arguments) < 4:
                function, *bounds = self.operands([source.left, *source.arguments])
                self.locate(source.at)
                self.calling()
                holes = {"F": function.node, "A": [each.node for each in bounds]}
                return Code(self.make("count(A) if F is RANGE else walk(rt, F(A), False)", **holes))
        whole = self.keep(self.expression(source))
        self.locate(source.at)
        return Code(self.make("walk(rt, X, P)", X=whole.node, P=self.constant(paired)))

    def jump(self, word: str, value: ast.expr | None = None) -> None:
        """`return`, `break` or `continue`. Out of a part, it is a result for the caller to obey."""
        frame = self.frame
        if frame.is_part and (word == "return" or not frame.loops):
            frame.jumps.add(word)
            self.emit("return W, X", W=self.constant(word), X=value or self.constant(None))
        elif word == "return":
            if frame.works_after_call:
                assert value is not None
                value = self.keep(Code(value)).node
                self.glance()
            self.emit("return X", X=value)
        else:
            self.out.append((ast.Break if word == "break" else ast.Continue)(**self.where))

    def part(self, write: Callable[[Target], None], target: Target) -> None:
        """Move what `write` emits into a Python function of its own, and call that."""
        outer, frame, where = self.frame, Frame(is_part=True), self.where
        self.frame = frame
        with self.aside() as body:
            result = self.keep(self.literal(None), self.temporary()).node
            write(target and "t1")
            self.emit("return None, X", X=result)
        self.frame, self.where = outer, where
        jump, value = self.temporary(), self.temporary()
        self.emit("J, V = F()", J=jump, V=value, F=self.define(PART, [], frame, body).node)
        outer.has_called = outer.works_after_call = True
        for word in sorted(frame.jumps):
            with self.aside() as obey:
                self.jump(word, self.load(value))
            self.emit("if J == W: B", J=jump, W=self.constant(word), B=obey)
        self.deliver(self.held(value), target)

    def attempt(self, node: s.Try, target: Target) -> None:
        if node.cleanup is None:
            return self.catching(node, target)
        may_clean = self.temporary()
        self.frame.blocks += 2
        with self.aside() as body:
            self.catching(node, target)
        with self.aside() as cleanup:
            self.locate(node.at)
            self.step()
            self.body(node.cleanup, None)
        self.frame.blocks -= 2
        return self.emit(
            """
            M = True
            try:
                B
            except BaseException as error:
                M = rt.can_catch(error)
                raise
            finally:
                if M: C
            """,
            M=may_clean,
            B=body,
            C=cleanup,
        )

    def catching(self, node: s.Try, target: Target) -> None:
        if node.handler is None:
            return self.body(node.body, target)
        scope, message = self.resolution.scopes[id(node)], self.temporary()
        self.frame.blocks += 1
        body = self.nested(node.body, target)
        self.frame.blocks -= 1

        def handle(target: Target) -> None:
            outer, self.scope = self.scope, scope
            if node.name is not None:
                self.emit("V = M", V=scope.variables[node.name].slot, M=given)
            self.open_scope(scope, [node.name] if node.name else [])
            self.body(node.handler or [], target)
            self.scope = outer

        self.locate(node.at)
        given = f"caught#{scope.number}" if scope.is_captured else message
        with self.aside() as handler:
            if scope.is_captured:  # each closure must get this run's variables, not the next one's
                self.emit("G = M", G=given, M=message)
                self.part(handle, target)
            else:
                handle(target)
        return self.emit(
            """
            M = None
            try:
                B
            except Exception as error:
                M = caught(rt, error)
            if M is not None: H
            """,
            M=message,
            B=body,
            H=handler,
        )
