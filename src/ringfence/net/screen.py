"""Checks the names that a client gives inside a connection to an allowed host.

One address often serves many sites, and the TLS server name or the HTTP Host picks among them.
Other protocols pass untouched. They may wait for an answer after any byte, so bytes are passed on
while the protocol is still unknown. That is safe: no server acts on part of a first line, or on
five bytes of TLS.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from ringfence.net import bounds, hello
from ringfence.net.intake import BadInput, Intake
from ringfence.net.request import is_request_line, read_request

if TYPE_CHECKING:
    from collections.abc import Callable

_HTTP2 = b"PRI * HTTP/2.0"
_VERSION = re.compile(rb"\sHTTP/", re.IGNORECASE)  # as lenient as `is_request_line`


class Screen:
    """Passes a client's bytes to `send`, and each name to `check` first, which raises to refuse.

    `check` takes the name, and a port if the client named one to connect to. `protocol` is `tls`,
    `http` or `other`, as far as is known.
    """

    def __init__(
        self,
        intake: Intake,
        send: Callable[[bytes], None],
        check: Callable[[str, int | None], None],
        *,
        pass_http2: bool,
    ) -> None:
        self.protocol = "other"
        self._intake = intake
        self._send = send
        self._check = check
        self._pass_http2 = pass_http2
        self._ahead = 0  # how many of the next bytes the server has already

    def run(self) -> None:
        """Return when the rest of the stream needs no check, with nothing left pending."""
        while self._recognize() == "http" and self._pass_requests():
            pass
        if self.protocol == "tls":
            records, names = hello.read_hello(self._intake)
            for name in names:
                self._check(name, None)
            self._pass(records)
        while self._intake.pending:
            self._pass(self._intake.read())

    def _pass(self, data: bytes) -> None:
        fresh, self._ahead = data[self._ahead :], max(self._ahead - len(data), 0)
        if fresh:
            self._send(fresh)

    def _recognize(self) -> str:
        self.protocol = "other"
        while (first := self._intake.peek()[:1]).isspace():  # servers skip this before a request
            data = self._intake.read()
            rest = data.lstrip()
            self._send(data[: len(data) - len(rest)])
            self._intake.unread(rest)
        if first and first[0] in hello.RECORD_TYPES:
            start = self._look(lambda seen, _: len(seen) >= hello.ENOUGH_TO_TELL)
            if len(start) >= hello.ENOUGH_TO_TELL and hello.is_tls(start):
                self.protocol = "tls"
        elif b"!" <= first <= b"~":
            start = self._look(lambda seen, new: b"\n" in new or len(seen) >= bounds.HEAD_BYTES)
            line, whole, _ = start.partition(b"\n")
            if line.startswith(_HTTP2):
                if not self._pass_http2:
                    raise BadInput("the host of an HTTP/2 request without TLS cannot be checked")
            elif is_request_line(line):
                self.protocol = "http"
            elif not whole:
                self._pass_long_line()
        return self.protocol

    def _look(self, is_enough: Callable[[bytearray, bytes], bool]) -> bytes:
        """The start of the stream, left to be read again. All but its last piece is sent on."""
        seen = bytearray()
        while data := self._intake.read():
            seen += data
            if is_enough(seen, data):
                break
            self._send(data)
            self._ahead += len(data)
        self._intake.unread(start := bytes(seen))
        return start

    def _pass_long_line(self) -> None:
        """Pass a first line too long to hold, unless it turns out to be a request after all."""
        tail = b""
        while data := self._intake.read():
            line, whole, _ = data.partition(b"\n")
            if _VERSION.search(tail + line):
                raise BadInput(f"the request's head is over {bounds.HEAD_BYTES} bytes", 431)
            tail = (tail + line)[-len(" HTTP/") :]
            self._pass(data)
            if whole:
                return

    def _pass_requests(self) -> bool:
        """Pass requests until the stream ends, or may switch protocol, which returns True."""
        while request := read_request(self._intake):
            if request.has_url():
                _, host, port, _ = request.destination()
                self._check(host, port if request.method == b"CONNECT" else None)
            if named := request.host():
                self._check(named, None)
            self._pass(request.head())
            for data in request.body():
                self._send(data)
            if request.upgrade or request.method == b"CONNECT":
                return True
        return False
