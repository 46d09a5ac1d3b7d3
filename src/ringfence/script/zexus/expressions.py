"""The half of the parser that reads expressions."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ringfence.script.zexus import syntax as s
from ringfence.script.zexus.cursor import OUTSIDE_CORE, Cursor, is_name, outside_core
from ringfence.script.zexus.lexer import Token
from ringfence.script.zexus.syntax import BadSource, Body, Node, Position

_LEVELS = ("??", "|| or", "&& and", "not", "== !=", "< <= > >=", "+ -", "* / %", "unary", "**")
_LEVEL = {name: level for level, names in enumerate(_LEVELS) for name in names.split()}
_NOT, _UNARY = _LEVEL.pop("not"), _LEVEL.pop("unary")
_SPELLINGS = {"or": "||", "and": "&&", "not": "!"}
_ASSIGNMENTS = frozenset(("=", "+=", "-=", "*=", "/=", "%=", "**="))
_CONSTANTS = {"true": True, "false": False, "null": None}
_OPERAND_KINDS = frozenset(("number", "string", "template", "(", "[", "{", "-", "!"))
_OPERAND_WORDS = frozenset((*_CONSTANTS, "not", "if", "lambda"))
_FOLLOWERS = frozenset(("then", "case", "default", "_", "print"))


def starts_operand(token: Token) -> bool:
    """Whether `token` can start an expression on the line of the token before it."""
    return not token.on_new_line and (
        token.kind in _OPERAND_KINDS or token.text in _OPERAND_WORDS or is_name(token)
    )


def continues(token: Token) -> bool:
    """Whether `token` is an operator that would extend the expression before it."""
    return token.text in _LEVEL or token.kind in (".", "?")


class ExpressionParser(Cursor):
    """`in_header` holds where a `{` opens a body; `in_brackets`, where a newline ends nothing."""

    in_header = False
    in_brackets = False
    in_loop: bool | None = None  # False inside a sandbox block that is itself inside a loop

    def block(self) -> Body:
        raise NotImplementedError

    def statement(self) -> Node:
        raise NotImplementedError

    def compound(self) -> Node | None:
        """The `if`, `match`, `try` or `sandbox` that starts here, if one does."""
        raise NotImplementedError

    def expression(self, start: Node | None = None) -> Node:
        """`start` is its first operand, if that is read already."""
        self.descend()
        node = self.binary(0, start)
        if self.token.kind == "?":
            node = self.conditional(node)
        elif self.token.kind in _ASSIGNMENTS:
            if self.in_header:
                raise self.unexpected("'{'", "To compare, write ==")
            if not isinstance(node, (s.Name, s.Index)):
                raise BadSource("only a name, a[i] or a.k can be assigned to", self.token.at)
            operator = self.advance()
            node = s.Assign(operator.at, node, operator.text[:-1], self.expression())
        self.depth -= 1
        return node

    def header(self) -> Node:
        """The expression before a body's `{`."""
        outer, self.in_header = self.in_header, True
        node = self.expression()
        self.in_header = outer
        return node

    def conditional(self, test: Node) -> Node:
        branches = []
        while self.take("?"):
            branches.append(s.Branch(test.at, test, [self.expression()]))
            self.expect(":")
            test = self.binary(0)
        return s.If(branches[0].at, branches, [test])

    def binary(self, lowest: int, start: Node | None = None) -> Node:
        if start is None and self.token.text in ("-", "!", "not"):
            at, text = self.descend(), self.advance().text
            operand = self.binary(max(_NOT, lowest) if text == "not" else _UNARY)
            self.depth -= 1
            node = _negated(at, operand) if text == "-" else s.Unary(at, "!", operand)
        else:
            node = self.postfix(start or self.primary())
        while (level := _LEVEL.get(self.token.text, -1)) >= lowest:
            if (
                self.token.kind == "-"
                and self.peek().kind == "number"
                and self.peek(2).kind == "=>"
            ):
                break  # the next arm of a match
            at, text = self.descend(), self.advance().text
            right = self.binary(level if text == "**" else level + 1)
            self.depth -= 1
            node = s.Binary(at, node, _SPELLINGS.get(text, text), right)
        return node

    def postfix(self, node: Node) -> Node:
        while True:
            token = self.token
            if self.take("."):
                at, name = self.token.at, self.word("a name after '.'")
                if self.token.kind == "(" and self.attached():
                    node = s.MethodCall(at, node, name, self.expressions())
                else:
                    node = s.Index(at, node, s.Literal(at, name))
            elif token.kind == "(" and self.attached():
                at = node.at if isinstance(node, s.Name) else token.at
                node = s.Call(at, node, self.expressions())
            elif token.kind == "[" and self.attached():
                node = s.Index(token.at, node, self.enclosed())
            else:
                return node

    def attached(self) -> bool:
        return self.in_brackets or not self.token.on_new_line

    def entries(self, *, commas: bool = True) -> Iterator[None]:
        """Step through a bracketed list: the caller reads one entry on each pass."""
        outer = self.in_header, self.in_brackets
        self.in_header, self.in_brackets = False, commas
        end = self.advance().partner
        while self.index < end:
            yield
            if self.take(",") or self.index == end:
                continue
            if commas:
                raise self.unexpected(f"',' or '{self.tokens[end].text}'")
            self.take(";")
        self.advance()
        self.in_header, self.in_brackets = outer

    def listed(self, opener: str, *, commas: bool = True) -> Iterator[None]:
        if self.token.kind != opener:
            raise self.unexpected(f"'{opener}'")
        return self.entries(commas=commas)

    def expressions(self) -> list[Node]:
        return [self.expression() for _ in self.entries()]

    def enclosed(self) -> Node:
        """One expression in brackets."""
        outer = self.in_header, self.in_brackets
        self.in_header, self.in_brackets = False, True
        end = self.advance().partner
        node = self.expression()
        if self.index != end:
            hint = "There are no slices: write slice(xs, from, to)"
            wanted = f"'{self.tokens[end].text}'"
            raise self.unexpected(wanted, hint if self.token.kind == ":" else None)
        self.advance()
        self.in_header, self.in_brackets = outer
        return node

    def primary(self) -> Node:
        token = self.token
        if token.kind in ("number", "string"):
            return s.Literal(token.at, self.advance().value)
        if token.kind == "template":
            return self.template()
        if token.kind == "[":
            return s.ListOf(token.at, self.expressions())
        if token.kind == "{":
            return self.map()
        if token.kind == "(":
            if self.after(token).kind == "=>":
                return self.arrow(token.at, self.parameters())
            return self.enclosed()
        if token.text in _CONSTANTS:
            return s.Literal(token.at, _CONSTANTS[self.advance().text])
        if token.text == "lambda":
            return self.keyword_lambda()
        if token.text in ("action", "function") and self.heads_body(self.peek()):
            return self.function(self.advance().at, None)
        return self.compound() or self.named()

    def heads_body(self, token: Token) -> bool:
        """Whether `token` starts `(...) {`."""
        return token.kind == "(" and self.after(token).kind in ("{", "->") and not self.in_header

    def named(self) -> Node:
        token, following = self.token, self.peek()
        if not is_name(token):
            raise self.unexpected("an expression")
        if token.text in OUTSIDE_CORE and not following.on_new_line:
            is_operand = following.kind in ("number", "string", "template") or is_name(following)
            if is_operand and following.text not in _FOLLOWERS and not self.next_arm_follows():
                raise BadSource(outside_core(token.text), token.at)
        if token.text == "new" and following.text[:1].isupper() and not following.on_new_line:
            raise BadSource(f"there is no 'new': write {following.text}(...)", token.at)
        name = s.Name(token.at, self.advance().text)
        if following.kind == "=>":
            return self.arrow(token.at, [token.text])
        if not self.in_header and not following.on_new_line and self.at_map():
            return s.Call(token.at, name, [self.map()])
        return name

    def next_arm_follows(self) -> bool:
        """Whether a pattern and its `=>` come after this token, as in a `match` with no commas."""
        after = self.peek(2)
        return (self.after(after) if after.kind == "(" else after).kind == "=>"

    def template(self) -> Node:
        at = self.token.at
        parts: list[Node] = [s.Literal(at, self.advance().value)]
        while self.token.kind == "${":
            parts.append(self.enclosed())
            parts.append(s.Literal(at, self.advance().value))
        return s.Template(at, parts)

    def at_map(self) -> bool:
        """Whether the next `{` opens a map and not a block."""
        if self.token.kind != "{":
            return False
        first, second = self.peek(), self.peek(2)
        if first.kind == "-":
            second = self.peek(3)
        elif first.kind == "template":
            ahead = self.index + 2
            while self.tokens[ahead].kind == "${":
                ahead = self.tokens[ahead].partner + 2
            second = self.tokens[ahead]
        return first.kind == "}" or (second.kind == ":" and first.text != "lambda")

    def map(self) -> s.MapOf:
        at = self.token.at
        items: list[Node] = []
        for _ in self.entries(commas=False):
            token = self.token
            if token.kind == "word" and token.text not in _CONSTANTS:
                items.append(s.Literal(token.at, self.advance().text))
            else:
                items.append(self.binary(_UNARY))
            self.expect(":")
            items.append(self.expression())
            if self.token.kind not in (",", "}") and not self.token.on_new_line:
                raise self.unexpected("',' or '}'")
        return s.MapOf(at, items)

    def annotation(self, mark: str) -> str | None:
        """The type after `mark`. Arguments, as in `list<integer>`, are read and ignored."""
        if not self.take(mark):
            return None
        name = self.word("a type")
        depth = int(self.take("<"))
        while depth > 0:
            if self.token.kind not in ("word", ",", "<", ">", ">>"):
                raise self.unexpected("'>'")
            text = self.advance().text
            depth += text.count("<") - text.count(">")
        return name

    def parameters(self) -> list[str]:
        names: dict[str, None] = {}
        for _ in self.listed("("):
            self.parameter(names)
            self.annotation(":")
            if self.token.kind == "=":
                raise self.unexpected("',' or ')'", "Parameters have no default values")
        return list(names)

    def parameter(self, names: dict[str, None]) -> None:
        if self.token.text in names:
            raise BadSource(f"there are two parameters named '{self.token.text}'", self.token.at)
        names[self.name()] = None

    def function(self, at: Position, name: str | None) -> s.Function:
        parameters = self.parameters()
        self.annotation("->")
        return s.Function(at, name, False, parameters, self.apart(self.block, None))

    def keyword_lambda(self) -> Node:
        at = self.advance().at
        if self.token.kind == "(":
            return self.arrow(at, self.parameters())
        names: dict[str, None] = {}
        while self.token.kind == "word":
            self.parameter(names)
            if not self.take(","):
                break
        return self.arrow(at, list(names))

    def arrow(self, at: Position, parameters: list[str]) -> Node:
        if not (self.take("=>") or self.take(":")):
            raise self.unexpected("':' or '=>'")
        return s.Function(at, None, True, parameters, self.apart(self.outcome, None))

    def outcome(self) -> Body:
        """What follows `=>`: a block, or one statement."""
        return self.block() if self.token.kind == "{" and not self.at_map() else [self.statement()]

    def apart(self, read: Callable[[], Body], in_loop: bool | None) -> Body:
        """A body whose `break` and `continue` do not belong to the loop around it."""
        outer, self.in_loop = self.in_loop, in_loop
        body = read()
        self.in_loop = outer
        return body


def _negated(at: Position, operand: Node) -> Node:
    if isinstance(operand, s.Literal) and type(operand.value) in (int, float):
        assert isinstance(operand.value, (int, float))
        return s.Literal(at, -operand.value)
    return s.Unary(at, "-", operand)
