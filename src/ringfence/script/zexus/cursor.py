"""A position among tokens, and the parser's messages for what it did not expect to find."""

from __future__ import annotations

from ringfence.policy.text import visible
from ringfence.script.zexus.lexer import Token
from ringfence.script.zexus.syntax import BadSource, Position

MAX_NESTING = 100

# Never names. Every other keyword is one only where it starts its construct.
RESERVED = frozenset(
    [
        "and",
        "break",
        "catch",
        "const",
        "continue",
        "elif",
        "else",
        "false",
        "finally",
        "for",
        "if",
        "in",
        "lambda",
        "let",
        "not",
        "null",
        "or",
        "return",
        "throw",
        "true",
        "try",
        "while",
    ]
)
_FAMILIES = {
    "blockchain": "contract ledger state revert limit persistent storage require emit event "
    "protocol implements payable view pure modifier",
    "security": "verify protect seal sealed secure audit restrict trail capability grant revoke "
    "validate sanitize middleware auth throttle cache inject",
    "concurrency": "async await spawn channel send receive atomic stream watch defer",
    "UI": "screen component theme color canvas graphics animation clock",
    "low-level": "native gc inline buffer simd external embedded",
    "extension": "enum interface module package using type_alias public private pattern import "
    "find load exactly debug log",
}
OUTSIDE_CORE = {word: family for family, words in _FAMILIES.items() for word in words.split()}
_HINTS = {
    "++": "There is no '++': write x += 1",
    "..": "There is no '..': write range(from, end)",
    "in": "There is no 'in' test: write xs.contains(x) or m.has(k)",
    ".": "A number starts with a digit, as in 0.5",
    **dict.fromkeys(("&", "|", "^", "~", "<<", ">>"), "There are no bitwise operators"),
}


def outside_core(word: str) -> str:
    """The message that refuses the construct which `word` starts."""
    hint = '. Write use "./file.zx"' if word == "import" else ""
    return f"'{word}' is a Zexus {OUTSIDE_CORE[word]} construct outside the supported core{hint}"


class Cursor:
    def __init__(self, tokens: list[Token]) -> None:
        self.tokens = tokens
        self.index = 0
        self.token = tokens[0]
        self.depth = 0

    def peek(self, ahead: int = 1) -> Token:
        return self.tokens[min(self.index + ahead, len(self.tokens) - 1)]

    def after(self, bracket: Token) -> Token:
        """The token that follows the partner of an opening bracket."""
        return self.tokens[bracket.partner + 1]

    def advance(self) -> Token:
        token = self.token
        if token.kind != "end":
            self.index += 1
            self.token = self.tokens[self.index]
        return token

    def take(self, text: str) -> bool:
        """Step over the word or symbol `text`, if it is next."""
        if self.token.text != text:
            return False
        self.advance()
        return True

    def expect(self, text: str) -> None:
        if not self.take(text):
            raise self.unexpected(f"'{text}'")

    def word(self, what: str) -> str:
        if self.token.kind != "word":
            raise self.unexpected(what)
        return self.advance().text

    def name(self) -> str:
        if self.token.text in RESERVED:
            raise self.unexpected("a name")
        return self.word("a name")

    def unexpected(self, wanted: str, hint: str | None = None) -> BadSource:
        token = self.token
        found = {"end": "the end", "string": "a string", "template": "a string"}.get(
            token.kind, f"'{visible(token.text[:40])}'"
        )
        hint = hint or _HINTS.get(token.text)
        return BadSource(f"expected {wanted}, not {found}{f'. {hint}' if hint else ''}", token.at)

    def descend(self) -> Position:
        """Count one more level of nesting. The caller takes it off `depth` again."""
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise BadSource(f"the code is nested more than {MAX_NESTING} deep", self.token.at)
        return self.token.at


def is_name(token: Token) -> bool:
    return token.kind == "word" and token.text not in RESERVED
