"""Accepts a gate's connections, gives each a thread, and keeps their number within bounds."""

from __future__ import annotations

import errno
import socket
import threading
import time
from typing import TYPE_CHECKING

from ringfence.net import bounds, namespace
from ringfence.net.dial import Dialer, Resolve
from ringfence.net.exchange import Exchange, refusal
from ringfence.net.relay import Relay
from ringfence.net.resolver import is_this_machine
from ringfence.policy.denial import Denial
from ringfence.policy.hosts import host_denial, is_address, is_loopback, join_entry

if TYPE_CHECKING:
    from collections.abc import Callable

    from ringfence.net.gate import OpenSockets
    from ringfence.net.loop import Loop
    from ringfence.policy.sandbox import Sandbox

_JOIN_SECONDS = 2.0
_PAUSE_SECONDS = 0.05
# Threads of connections that were dropped for newer ones, but are stuck in a name lookup.
_MOST_STRAGGLERS = 128


class Proxy:
    """The connections of one gate, whether they came to its proxy port or to a stand-in."""

    def __init__(
        self,
        sandbox: Sandbox,
        open_sockets: OpenSockets | None,
        resolve: Resolve | None,
        loop: Loop,
        record: Callable[[Denial], None],
    ) -> None:
        self._sandbox = sandbox
        self._open_sockets = open_sockets
        self._loop = loop
        self._record = record
        self._dialer = Dialer(sandbox, resolve)
        self._port = 0
        self._lock = threading.Lock()
        self._relays: dict[Relay, None] = {}  # oldest first
        self._threads: set[threading.Thread] = set()

    def listen(self) -> int:
        """Serve HTTP and CONNECT on a free port of the loopback, and return the port."""
        sock = self._socket_to("127.0.0.1")
        namespace.listen(sock, "127.0.0.1", 0)
        self._port = int(sock.getsockname()[1])
        self._loop.add(sock, lambda: self._accept(sock, None))
        return self._port

    def stand_in(self, sock: socket.socket, host: str, port: int) -> None:
        """Take each connection to the listening `sock` as one to `host`."""
        self._loop.add(sock, lambda: self._accept(sock, (host, port)))

    def close(self) -> None:
        """End every connection. Call it once the loop accepts no more."""
        self._dialer.cancel()
        with self._lock:
            relays, threads = list(self._relays), list(self._threads)
        for relay in relays:
            relay.abort()
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def _accept(self, listener: socket.socket, destination: tuple[str, int] | None) -> None:
        try:
            client, _ = listener.accept()
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                time.sleep(_PAUSE_SECONDS)  # the listener stays readable, so we would spin
            raise
        relay = Relay(client)
        thread = threading.Thread(
            target=self._serve, args=(relay, destination), name="ringfence-gate", daemon=True
        )
        try:
            client.setblocking(True)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._admit(relay, thread, bounds.has_room_after(client.fileno())):
                thread.start()
                return
            self._turn_away(relay, destination)
        except (OSError, RuntimeError):
            relay.reset()  # the client has gone, or the machine has no thread to spare
        self._release(relay, thread)

    def _admit(self, relay: Relay, thread: threading.Thread, has_room: bool) -> bool:
        """When full, make room by dropping the oldest idle connection: a flood then stalls none."""
        with self._lock:
            if len(self._threads) >= bounds.CONNECTIONS + _MOST_STRAGGLERS:
                return False
            if len(self._relays) >= bounds.CONNECTIONS or not has_room:
                idle = next((other for other in self._relays if other.is_idle), None)
                if idle is None:
                    return False
                del self._relays[idle]
                idle.abort()
            self._relays[relay] = None
            self._threads.add(thread)
        return True

    def _turn_away(self, relay: Relay, destination: tuple[str, int] | None) -> None:
        target = join_entry(*destination) if destination else "the proxy"
        rule = "too many connections are open at once"
        denial = Denial("network", "connect", target, rule, "Close some, or open fewer")
        self._record(denial)
        if destination:
            relay.reset()
        else:
            relay.reply(refusal(503, str(denial)))

    def _serve(self, relay: Relay, destination: tuple[str, int] | None) -> None:
        try:
            Exchange(relay, self._dialer, self._own_server, self._record).serve(destination)
        except (OSError, RuntimeError):
            relay.reset()  # as in `_accept`
        finally:
            self._release(relay, threading.current_thread())

    def _release(self, relay: Relay, thread: threading.Thread) -> None:
        relay.close()
        with self._lock:
            self._relays.pop(relay, None)
            self._threads.discard(thread)

    def _socket_to(self, address: str) -> socket.socket:
        kind = namespace.stream_to(address)
        if self._open_sockets:
            return namespace.open_inside(self._open_sockets, kind)[0]
        return socket.socket(*kind)

    def _own_server(self, host: str, port: int) -> socket.socket | None:
        """A connection back into the jail, for a client that sends us its localhost requests."""
        if not (self._open_sockets and (is_loopback(host) or is_this_machine(host))):
            return None
        if port == self._port or not host_denial(self._sandbox, host, port):
            return None
        for address in [host] if is_address(host) else ["127.0.0.1", "::1"]:
            try:
                sock = self._socket_to(address)
            except OSError:
                continue
            sock.settimeout(bounds.HEAD_SECONDS)
            if sock.connect_ex((address, port)) == 0:
                sock.settimeout(None)
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return sock
            sock.close()
        return None
