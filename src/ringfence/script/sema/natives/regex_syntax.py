"""Sema's regular expressions, which are Rust's, rewritten for the `regex` package.

Nothing passes through unread, so the package's extras (look-around, back-references, recursion,
fuzzy matching) cannot be reached, and every literal arrives escaped.
"""

from __future__ import annotations

MAX_LENGTH = 10_000
MAX_NESTING = 40
# The engine unrolls counted repeats while it compiles, and cannot be interrupted then.
MAX_SIZE = 50_000

_CONTROLS = {"a": "\a", "f": "\f", "t": "\t", "n": "\n", "r": "\r", "v": "\v"}
_HEX_DIGITS = {"x": 2, "u": 4, "U": 8}
_ANCHORS = {"A": r"\A", "z": r"\Z", "b": r"\b", "B": r"\B", "<": r"\m", ">": r"\M"}
_BOUNDARIES = {
    "{start}": r"\m",
    "{end}": r"\M",
    "{start-half}": r"(?<!\w)",
    "{end-half}": r"(?!\w)",
}
_ASCII_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "ascii": r"\x00-\x7f",
    "blank": r"\t\x20",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": r"\x21-\x7e",
    "lower": "a-z",
    "print": r"\x20-\x7e",
    "punct": r"\x21-\x2f\x3a-\x40\x5b-\x60\x7b-\x7e",
    "space": r"\t-\r\x20",
    "upper": "A-Z",
    "word": "0-9A-Za-z_",
    "xdigit": "0-9A-Fa-f",
}
_ASCII_ESCAPES = {"d": "digit", "s": "space", "w": "word"}


class BadPattern(ValueError):
    """The pattern is not one that Sema accepts."""


def translate(pattern: str) -> tuple[str, dict[str, int], int]:
    """The pattern in the package's syntax, the numbers of its named groups, and its size."""
    if len(pattern) > MAX_LENGTH:
        raise BadPattern(f"the pattern is longer than {MAX_LENGTH} characters")
    parser = _Parser(pattern)
    text, size = parser.alternatives(frozenset("u"), 0)
    if parser.at < len(pattern):
        raise BadPattern("unopened group")
    return "(?V1)(?-f)" + text, parser.names, size


def _literal(char: str) -> str:
    return char if char.isalnum() else f"\\U{ord(char):08x}"


def _named_class(name: str, negated: bool) -> str:
    return f"[{'^' * negated}{_ASCII_CLASSES[name]}]"


class _Parser:
    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self.at = 0
        self.groups = 0
        self.names: dict[str, int] = {}

    def alternatives(self, flags: frozenset[str], depth: int) -> tuple[str, int]:
        """Read up to a closing parenthesis. Gives the text, and its size with repeats unrolled."""
        if depth > MAX_NESTING:
            raise BadPattern(f"groups are nested more than {MAX_NESTING} deep")
        parts: list[str] = []
        total = 0
        while self._peek(flags) not in ("", ")"):
            if self._take("|"):
                parts.append("|")
                continue
            if self._take("("):
                inner, opener = self._group_opener(flags)
                if opener is None:
                    flags = inner
                    continue
                text, size = self.alternatives(inner, depth + 1)
                if not self._take(")"):
                    raise BadPattern("unclosed group")
                text, size = f"{opener}{text})", size + 1
            else:
                text, size = self._atom(flags), 1
                if "i" in flags:
                    text = f"(?i:{text})"
            text, size = self._repeats(text, size, flags, depth)
            parts.append(text)
            total += size
            if total > MAX_SIZE:
                raise BadPattern("the compiled pattern exceeds the size limit")
        return "".join(parts), total

    def _peek(self, flags: frozenset[str]) -> str:
        """The next character that counts, or nothing at the end."""
        while "x" in flags:
            if self._take("#"):
                self.at = self.pattern.find("\n", self.at) + 1 or len(self.pattern)
            elif self.pattern[self.at : self.at + 1].isspace():
                self.at += 1
            else:
                break
        return self.pattern[self.at : self.at + 1]

    def _take(self, text: str) -> bool:
        found = self.pattern.startswith(text, self.at)
        self.at += found * len(text)
        return found

    def _next(self, problem: str) -> str:
        if self.at >= len(self.pattern):
            raise BadPattern(problem)
        self.at += 1
        return self.pattern[self.at - 1]

    def _until(self, closer: str, problem: str) -> str:
        end = self.pattern.find(closer, self.at)
        if end < 0:
            raise BadPattern(problem)
        text, self.at = self.pattern[self.at : end], end + len(closer)
        return text

    def _group_opener(self, flags: frozenset[str]) -> tuple[frozenset[str], str | None]:
        """The flags inside the group, and its opener: None for a bare `(?flags)`."""
        if self.pattern.startswith(("?=", "?!", "?<=", "?<!"), self.at):
            raise BadPattern("look-around, including look-ahead and look-behind, is not supported")
        if self._take("?P<") or self._take("?<"):
            name = self._until(">", "unclosed capture group name")
            if not name.replace(".", "a").replace("[", "a").replace("]", "a").isidentifier():
                raise BadPattern("invalid capture group name")
            if name in self.names:
                raise BadPattern("duplicate capture group name")
            self.names[name] = self.groups + 1
        elif self._take("?"):
            return self._flags(flags)
        self.groups += 1
        return flags, "("

    def _flags(self, flags: frozenset[str]) -> tuple[frozenset[str], str | None]:
        seen = ""
        while (char := self._next("expected flag but got end of regex")) not in ":)":
            if char not in "imsxUuR-" or char in seen:
                raise BadPattern("duplicate flag" if char in seen else "unrecognized flag")
            seen += char
        if seen.endswith("-") or (char == ")" and not seen):
            raise BadPattern("expected a flag")
        added, _, removed = seen.partition("-")
        return flags.union(added).difference(removed), "(?:" if char == ":" else None

    def _atom(self, flags: frozenset[str]) -> str:
        char = self._next("")
        if char in "*+?{":
            raise BadPattern("repetition operator missing expression")
        if char == "[":
            return self._class(flags, 0)
        if char == ".":
            return "(?s:.)" if "s" in flags else r"[^\r\n]" if "R" in flags else "."
        if char in "^$":
            if "m" not in flags:
                return r"\A" if char == "^" else r"\Z"
            if "R" in flags:
                return rf"(?:(?{'<' * (char == '^')}![^\r\n])(?!(?<=\r)\n))"
            return f"(?m:{char})"
        if char != "\\":
            return _literal(char)
        for text, boundary in _BOUNDARIES.items():
            if self._take("b" + text):
                return boundary
        for text, anchor in _ANCHORS.items():
            if self._take(text):
                return anchor if "u" in flags else f"(?a:{anchor})"
        escaped = self._escape(flags)
        return escaped if len(escaped) > 1 else _literal(escaped)

    def _escape(self, flags: frozenset[str]) -> str:
        """What follows a backslash: one character, or the longer text of a class."""
        char = self._next("incomplete escape sequence, reached end of pattern prematurely")
        if char in _CONTROLS:
            return _CONTROLS[char]
        if char in "dswDSW":
            if "u" in flags:
                return "\\" + char
            return _named_class(_ASCII_ESCAPES[char.lower()], char.isupper())
        if char in "pP":
            problem = "incomplete Unicode class"
            name = self._until("}", problem) if self._take("{") else self._next(problem)
            if "!=" in name:
                char, name = char.swapcase(), name.replace("!=", "=")
            if not name.isascii() or not name.strip() or not _is_property(name):
                raise BadPattern("Unicode property not found")
            return f"\\{char}{{{name}}}"
        if char in _HEX_DIGITS:
            return self._code_point(_HEX_DIGITS[char])
        if char in "0123456789":
            raise BadPattern("backreferences are not supported")
        if char.isalnum() or not char.isascii():
            raise BadPattern("unrecognized escape sequence")
        return char

    def _code_point(self, width: int) -> str:
        problem = "incomplete hexadecimal literal"
        if self._take("{"):
            digits = self._until("}", problem)
        else:
            digits = "".join(self._next(problem) for _ in range(width))
        if not digits or digits.strip("0123456789abcdefABCDEF"):
            raise BadPattern("invalid hexadecimal digit")
        code = int(digits, 16)
        if code > 0x10FFFF or 0xD800 <= code <= 0xDFFF:
            raise BadPattern("hexadecimal literal is not a Unicode scalar value")
        return chr(code)

    def _class(self, flags: frozenset[str], depth: int) -> str:
        negation = "^" * self._take("^")
        text = self._union(flags, depth, first=True)
        while not self._take("]"):
            # Rust's three operators bind equally, from the left.
            depth += 1
            operator = self._next("") + self._next("")
            text = f"[{text}]{operator}[{self._union(flags, depth, first=False)}]"
        return f"[{negation}{text}]"

    def _union(self, flags: frozenset[str], depth: int, *, first: bool) -> str:
        if depth > MAX_NESTING:
            raise BadPattern(f"classes are nested more than {MAX_NESTING} deep")
        items: list[str] = []
        while self._peek(flags):
            leading = first and not items and self.pattern.startswith(("]", "-"), self.at)
            if not leading and self.pattern.startswith(("]", "&&", "--", "~~"), self.at):
                return "".join(items) or r"\p{Cs}"  # no text holds a surrogate
            items.append(self._nested(flags, depth) if self._take("[") else self._range(flags))
        raise BadPattern("unclosed character class")

    def _nested(self, flags: frozenset[str], depth: int) -> str:
        for name in _ASCII_CLASSES:
            for negated in (False, True):
                if self._take(f":{'^' * negated}{name}:]"):
                    return _named_class(name, negated)
        return self._class(flags, depth + 1)

    def _range(self, flags: frozenset[str]) -> str:
        low = self._member(flags)
        if self._peek(flags) != "-" or self.pattern.startswith(("-]", "--"), self.at):
            return low if len(low) > 1 else _literal(low)
        self.at += 1
        self._peek(flags)
        high = self._member(flags)
        if len(low) > 1 or len(high) > 1 or low > high:
            raise BadPattern("invalid character class range")
        return f"{_literal(low)}-{_literal(high)}"

    def _member(self, flags: frozenset[str]) -> str:
        return self._escape(flags) if self._take("\\") else self._next("unclosed character class")

    def _repeats(self, text: str, size: int, flags: frozenset[str], depth: int) -> tuple[str, int]:
        while (operator := self._peek(flags)) in ("*", "+", "?", "{"):
            self.at += 1
            depth += 1
            if depth > MAX_NESTING:
                raise BadPattern(f"repeats are nested more than {MAX_NESTING} deep")
            least = int(operator == "+")
            if operator == "{":
                operator, least = self._counts()
            lazy = self._take("?") != ("U" in flags)
            text, size = f"(?:{text}){operator}{'?' * lazy}", size * (least + 1)
        return text, size

    def _counts(self) -> tuple[str, int]:
        low, comma, high = self._until("}", "unclosed counted repetition").partition(",")
        low, high = low.strip(), high.strip()
        if not all(text.isascii() and text.isdigit() for text in (low, high or "0")):
            raise BadPattern("repetition quantifier expects a valid decimal")
        if max(len(low), len(high)) > 7:
            raise BadPattern("the compiled pattern exceeds the size limit")
        if high and int(high) < int(low):
            raise BadPattern("invalid repetition count range, the start must be <= the end")
        return f"{{{low}{comma}{high}}}", int(low)


def _is_property(name: str) -> bool:
    key, _, value = name.replace(":", "=").partition("=")
    return all(char.isalnum() or char in " _-." for char in key + value)
