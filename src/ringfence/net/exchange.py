"""What the gate does with one connection: learn where it is going, decide, dial and carry it."""

from __future__ import annotations

import socket
from typing import TYPE_CHECKING

from ringfence.net import bounds, hello
from ringfence.net.intake import BadInput, Intake, head_deadline
from ringfence.net.request import Request, read_request
from ringfence.net.screen import Screen
from ringfence.policy.denial import Denial
from ringfence.policy.errors import PermissionDenied
from ringfence.policy.hosts import is_loopback, join_entry
from ringfence.policy.text import visible

if TYPE_CHECKING:
    from collections.abc import Callable

    from ringfence.net.dial import Dialer
    from ringfence.net.relay import Relay

_ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
_REASONS = {
    403: "Blocked by ringfence",
    408: "Request Timeout",
    431: "Request Header Fields Too Large",
    501: "Not Implemented",
    502: "Bad Gateway",
    503: "Service Unavailable",
    504: "Gateway Timeout",
}


def refusal(status: int, message: str) -> bytes:
    """An HTTP response of our own, after which the connection ends."""
    body = f"ringfence: {visible(message)}\n".encode()
    head = (
        f"HTTP/1.1 {status} {_REASONS.get(status, 'Bad Request')}\r\n"
        "Content-Type: text/plain; charset=utf-8\r\n"
        f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    )
    return head.encode() + body


class _Unreachable(Exception):
    """An allowed host could not be reached, which is no denial."""

    def __init__(self, host: str, port: int, error: OSError) -> None:
        super().__init__(
            f"could not connect to {join_entry(host, port)}: {error.strerror or error}"
        )
        self.status = 504 if isinstance(error, TimeoutError) else 502


class Exchange:
    """Serves the client of `relay`, in the thread that owns it.

    `own_server` gives a connection to a server inside the jail, if the host and port mean one.
    """

    def __init__(
        self,
        relay: Relay,
        dialer: Dialer,
        own_server: Callable[[str, int], socket.socket | None],
        record: Callable[[Denial], None],
    ) -> None:
        self._relay = relay
        self._dialer = dialer
        self._own_server = own_server
        self._record = record
        self._intake = Intake(relay.receive)
        self._screen: Screen | None = None
        self._protocol = "other"

    def serve(self, destination: tuple[str, int] | None) -> None:
        """Serve a client that thinks we are `destination`, or with None, a client of the proxy."""
        try:
            if destination:
                self._stand_in(*destination)
            else:
                self._proxy()
        except PermissionDenied as error:
            self._record(error.denial)
            self._refuse(403, str(error))
        except (BadInput, _Unreachable) as error:
            self._refuse(error.status, str(error))
        except OSError:
            self._relay.finish()  # one side hung up, but the server may have said why
        else:
            self._relay.finish()

    def _refuse(self, status: int, message: str) -> None:
        protocol = self._screen.protocol if self._screen else self._protocol
        if protocol == "tls":
            self._relay.drop_server()  # or its complaint about our leaving would come first
            self._relay.reply(hello.ACCESS_DENIED)
        elif protocol == "http" and self._relay.detach():
            self._relay.reply(refusal(status, message))
        else:
            self._relay.reset()
            return
        self._relay.finish()

    def _stand_in(self, host: str, port: int) -> None:
        if port == 80 and self._dialer.forwarder(host, port):
            self._protocol = "http"
            self._forward(read_request(self._intake, head_deadline()), origin=host)
        else:
            self._relay.attach(self._dial("", host, port))
            self._tunnel(host, port)

    def _proxy(self) -> None:
        self._protocol = "http"
        deadline = head_deadline()
        if (start := self._intake.peek(deadline)).startswith(b"CONNECT "):
            # Simple clients leave Host out, which h11 accepts only of the older version.
            self._intake.pending = start.replace(b" HTTP/1.1\r\n", b" HTTP/1.0\r\n", 1)
        self._forward(read_request(self._intake, deadline))

    def _forward(self, request: Request | None, origin: str | None = None) -> None:
        """Pass each request to the host that it names, which is `origin` if it names none."""
        joined = None
        inside = False
        while request:
            if origin and not request.has_url():
                request.target = f"http://{join_entry(origin, None)}".encode() + request.target
            scheme, host, port, path = request.destination()
            # What follows an upgrade cannot be checked, so it must not go to the host's proxy.
            upgrades = request.upgrade not in (b"", b"h2c")
            route = "ws" if upgrades and scheme == "http" else scheme
            if (route, host, port) != joined:
                # A client that asks ahead of the answers sends again what goes unanswered.
                if self._relay.awaits_answer or not self._relay.detach():
                    return
                own = self._own_server(host, port)
                inside = own is not None
                if not inside and scheme:
                    self._check_host(request, host, port)
                server = own or self._dial(route, host, port)
                self._relay.attach(server, b"" if scheme else _ESTABLISHED)
                joined = (route, host, port)
            elif not inside:
                self._check_host(request, host, port)
            if scheme:
                self._send(request, host, port, path, direct=inside or route != "http")
            if not scheme or (upgrades and not self._intake.peek()[:1].isupper()):
                self._tunnel(host, port, screened=not inside)
                return
            request = read_request(self._intake)

    def _check_host(self, request: Request, host: str, port: int) -> None:
        self._dialer.check(host, port)
        if named := request.host():
            self._check_name(named, port, host)

    def _check_name(self, name: str, port: int, host: str) -> None:
        try:
            self._dialer.check(name, port)
        except PermissionDenied as error:
            note = f"the client asked {host} for it by name"
            raise PermissionDenied(error.denial.replace(note=note)) from None

    def _send(self, request: Request, host: str, port: int, path: bytes, *, direct: bool) -> None:
        authority = join_entry(host, None if port == 80 else port).encode()
        dropped = (b"proxy-", b"upgrade") if request.upgrade == b"h2c" else b"proxy-"
        request.headers = [h for h in request.headers if not h[0].lower().startswith(dropped)]
        if not any(name.lower() == b"host" for name, _ in request.headers):
            request.headers.append((b"Host", authority))
        request.target = path
        if not direct and (upstream := self._dialer.forwarder(host, port)):
            request.target = b"http://" + authority + path
            request.headers += upstream.headers(request.method)
        self._relay.send(request.head())
        for data in request.body():
            self._relay.send(data)

    def _dial(self, route: str, host: str, port: int) -> socket.socket:
        try:
            if route == "http":
                return self._dialer.dial_http(host, port)
            server = self._dialer.dial(host, port, scheme="http" if route == "ws" else "https")
            if route == "https":  # axios, for one, sends its https requests to a proxy in clear
                return self._dialer.secure(server, host, bounds.DIAL_SECONDS)
            return server
        except OSError as error:
            raise _Unreachable(host, port, error) from None

    def _tunnel(self, host: str, port: int, *, screened: bool = True) -> None:
        if screened:
            self._screen = Screen(
                self._intake,
                self._relay.send,
                lambda name, other_port: self._check_name(name, other_port or port, host),
                # gRPC needs it, and sites that share an address do so on the web's own ports.
                pass_http2=port not in (80, 443) or is_loopback(host),
            )
            try:
                self._screen.run()
            except BadInput as error:  # the client may never show our answer, so report it too
                remedy = "The gate passes TLS and HTTP only when it can read the host's name"
                self._record(
                    Denial("network", "connect", join_entry(host, port), str(error), remedy)
                )
                raise
        while self._intake.pending:
            self._relay.send(self._intake.read())
        self._relay.carry_the_rest()
