"""Source files as people save them."""

from __future__ import annotations

from ringfence.script.runtime.errors import GuestError

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = (
    (b"\xff\xfe\0\0", "utf-32"),
    (b"\0\0\xfe\xff", "utf-32"),
    (b"\xff\xfe", "utf-16"),
    (b"\xfe\xff", "utf-16"),
    (b"\xef\xbb\xbf", "utf-8-sig"),
)


def decode_source(data: bytes, name: str) -> str:
    """The text of the file `name`, with no byte order mark and with LF line endings."""
    encoding = next((each for mark, each in _MARKS if data.startswith(mark)), "utf-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        kind = encoding.removesuffix("-sig").upper()
        raise GuestError(
            f"{name}: line {line} is not valid {kind}. Save it as UTF-8", "io"
        ) from None
    if "\0" in text[:4]:
        raise GuestError(f"{name}: it is binary, or UTF-16 with no mark. Save it as UTF-8", "io")
    text = text.replace("\r\n", "\n")
    return text if "\n" in text else text.replace("\r", "\n")
