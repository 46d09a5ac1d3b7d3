"""Prints rows of text as aligned columns, plain enough for grep."""

from __future__ import annotations

import sys
from collections.abc import Sequence


def print_columns(rows: Sequence[Sequence[str]]) -> None:
    """Every column but the last is padded, so put the one that may be long there."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    encoding = sys.stdout.encoding or "utf-8"
    for *cells, last in rows:
        line = "  ".join([*map(str.ljust, cells, widths), last]).rstrip()
        print(line.encode(encoding, "backslashreplace").decode(encoding))
    sys.stdout.flush()
