"""The dialer, the host's own proxy, and the httpx transport on top of them."""

import base64
import contextlib
import random
import socket
from types import SimpleNamespace

import httpx
import pytest

from ringfence.net import dial
from ringfence.net.dial import Dialer
from ringfence.net.transport import CheckedTransport
from ringfence.net.upstream import Upstreams
from ringfence.policy.errors import PermissionDenied
from ringfence.policy.sandbox import Sandbox
from tests.net.rig import (
    PATIENCE,
    Names,
    Site,
    allowing,
    ask_tunnel,
    echo,
    echoes,
    get,
    read_exactly,
    read_head,
)


def nowhere(_name):
    """As behind a proxy, where names do not resolve. So nothing can be dialled by mistake."""
    return []


class Tunnels:
    """A proxy that goes nowhere: it greets and echoes in the server's place."""

    def __init__(self, status=200):
        self.heads, self._status = [], status

    def __call__(self, sock):
        self.heads.append(read_head(sock))
        sock.sendall(b"HTTP/1.1 %d Fine\r\nVia: test\r\n\r\nhello" % self._status)
        echo(sock)


def test_a_name_is_resolved_once_and_only_its_allowed_addresses_are_dialled(serve, stack):
    server = serve(echo)
    other = serve(echo, listener=socket.create_server(("127.0.0.2", server.port)))
    names = Names("127.0.0.2", "127.0.0.1")
    with Dialer(allowing("a.test", "localhost"), names).dial("A.test.", server.port) as sock:
        assert echoes(sock)
    assert (names.asked, other.connections) == (["a.test"], 0)


def test_localhost_means_itself(serve):
    names = Names("127.0.0.2")
    with Dialer(allowing("localhost"), names).dial("localhost", serve(echo).port) as sock:
        assert (echoes(sock), names.asked) == (True, [])


def test_an_address_that_never_answers_gives_way_to_the_next(serve, stack):
    server = serve(echo)
    full = stack.enter_context(socket.create_server(("127.0.0.2", server.port), backlog=0))
    stack.enter_context(socket.create_connection(full.getsockname()))
    dialer = Dialer(Sandbox.allow_all(), Names("127.0.0.2", "127.0.0.3", "127.0.0.1"))
    with dialer.dial("a.test", server.port) as sock:
        assert echoes(sock)
    with pytest.raises(TimeoutError):
        dialer.dial("127.0.0.2", server.port, timeout=0.05)


def test_a_silent_host_is_given_up_after_30_seconds(stack, monkeypatch):
    full = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
    stack.enter_context(socket.create_connection(full.getsockname()))
    # The clock's third reading is a second past the deadline, and there is no fourth.
    monkeypatch.setattr(dial, "time", SimpleNamespace(monotonic=iter([0, 29.99, 31]).__next__))
    with pytest.raises(TimeoutError):
        Dialer(allowing("localhost"), nowhere).dial(*full.getsockname())


def test_tests_can_name_hosts_in_the_environment(serve, monkeypatch):
    monkeypatch.setenv("RINGFENCE_TEST_HOSTS", "a.test=127.0.0.1")
    port = serve(echo).port
    Dialer(allowing("a.test", "localhost")).dial("a.test", port).close()
    with pytest.raises(PermissionDenied):
        Dialer(allowing("a.test")).dial("a.test", port)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_hosts_proxy_is_asked_for_allowed_names_only(serve, monkeypatch, certificate, scheme):
    tunnels = Tunnels()
    port = serve(tunnels, tls=certificate.server if scheme == "https" else None).port
    monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://ada:p%40ss@localhost:{port}/")
    monkeypatch.setenv("SSL_CERT_FILE", certificate.path)
    dialer = Dialer(allowing("a.test"), nowhere)
    with dialer.dial("A.test", 443) as sock:
        assert (read_exactly(sock, 5), echoes(sock)) == (b"hello", True)
    with pytest.raises(PermissionDenied):
        dialer.dial("b.test", 443)
    with pytest.raises(PermissionDenied, match="private address"):
        Dialer(allowing("a.test"), Names()).dial("a.test", port)
    assert tunnels.heads == [
        b"CONNECT a.test:443 HTTP/1.1\r\nHost: a.test:443\r\n"
        b"Proxy-Authorization: Basic %s\r\n\r\n" % base64.b64encode(b"ada:p@ss")
    ]


def test_a_socks_proxy(serve, monkeypatch):
    heard = []

    def socks(sock):
        for size, reply in [(4, b"\5\2"), (7, b"\1\0"), (13, b"\5\0\0\1" + bytes(6))]:
            heard.append(read_exactly(sock, size))
            sock.sendall(reply)
        echo(sock)

    monkeypatch.setenv("ALL_PROXY", f"socks5h://ada:x@127.0.0.1:{serve(socks).port}")
    with Dialer(allowing("a.test"), nowhere).dial_http("a.test", 80) as sock:
        assert echoes(sock)
    assert heard == [b"\5\2\0\2", b"\1\3ada\1x", b"\5\1\0\3\6a.test\0\x50"]


def test_the_proxys_refusal_is_reported_as_its_own(open_gate, serve, monkeypatch):
    monkeypatch.setenv("https_proxy", f"127.0.0.1:{serve(Tunnels(407)).port}")
    proxy = open_gate(allowing("a.test"), resolve=nowhere)
    assert ask_tunnel(proxy.connect(), "a.test:22")[0] == 403
    assert proxy.watch.denials()[0].rule == "the proxy in this machine's https_proxy answered 407"


@pytest.mark.parametrize("value", ["ftp://ada:secret@p.test", "http://ada:secret@p.test:x", "//"])
def test_a_proxy_that_cannot_be_used_is_not_bypassed(value):
    with pytest.raises(PermissionDenied, match="HTTPS_PROXY is not understood") as refused:
        Upstreams({"HTTPS_PROXY": value}).choose("https", "a.test", 443)
    assert "secret" not in str(refused.value)


@pytest.mark.parametrize(
    ("exempt", "host", "direct"),
    [
        ("", "a.test", False),
        ("", "localhost", True),
        ("*", "a.test", True),
        ("b.test, A.test", "x.a.test", True),
        (".a.test", "a.test", True),
        ("*.a.test", "x.a.test", True),
        ("a.test", "xa.test", False),
        ("a.test:443", "a.test", True),
        ("a.test:80", "a.test", False),
        ("10.0.0.0/8", "10.1.2.3", True),
        ("10.0.0.0/8", "11.1.2.3", False),
        ("fd00::/8,<local>", "fd00::1", True),
    ],
)
def test_no_proxy(exempt, host, direct):
    upstreams = Upstreams({"https_proxy": "p.test:3128", "NO_PROXY": exempt})
    assert (upstreams.choose("https", host, 443) is None) == direct


def test_fuzzed_settings_and_replies_fail_in_known_ways():
    chance = random.Random(6)
    words = ["http://", "socks5://", "a.test", "10.0.0.0", "::", "[", "]", *":/@*,.%8-é\0"]
    replies = [b"HTTP/1.1 ", b"200", b"403", b"\r\n", b"\5", b"\0", b"\2", b"\3", b"\xff"]
    reached = 0
    for _ in range(3000):
        url, exempt = ("".join(chance.choices(words, k=chance.randint(1, 4))) for _ in range(2))
        with contextlib.suppress(PermissionDenied):
            Upstreams({"all_proxy": url, "no_proxy": exempt}).choose("http", "10.0.0.1", 80)
        url = chance.choice(["http://p.test", "socks5://ada:x@p.test"])
        ours, theirs = socket.socketpair()
        with ours, theirs, contextlib.suppress(PermissionDenied, ConnectionError):
            start = chance.choice([b"", b"HTTP/1.1 200", b"\5\0\5\0", b"\5\2"])
            theirs.sendall(start + b"".join(chance.choices(replies, k=chance.randint(0, 9))))
            theirs.shutdown(socket.SHUT_WR)
            Upstreams({"all_proxy": url}).choose("http", "a.test", 80).open_tunnel(
                ours, "a.test", 1
            )
            reached += 1
    assert reached


def test_plain_http_is_handed_to_the_hosts_proxy_request_by_request(open_gate, serve, monkeypatch):
    site = Site()
    monkeypatch.setenv("http_proxy", f"http://ada:x@127.0.0.1:{serve(site).port}")
    sock = open_gate(allowing("a.test"), resolve=nowhere).connect()
    assert get(sock, "http://A.test./x", "a.test")[0] == 200
    assert get(sock, "http://b.test/x", "a.test")[0] == 403
    with httpx.Client(transport=CheckedTransport(allowing("a.test"), resolve=nowhere)) as client:
        assert client.get("http://a.test/x").status_code == 200
    seen = [(path, headers["Proxy-Authorization"]) for path, headers in site.requests]
    assert seen == [("http://a.test/x", "Basic YWRhOng=")] * 2


def test_a_request_that_is_echoed_never_carries_the_password(open_gate, serve, monkeypatch):
    site = Site()
    monkeypatch.setenv("http_proxy", f"http://ada:x@127.0.0.1:{serve(site).port}")
    gate = open_gate(allowing("a.test"), resolve=nowhere).gate
    for transport in (
        httpx.HTTPTransport(proxy=f"http://127.0.0.1:{gate.proxy_port}"),
        CheckedTransport(allowing("a.test"), resolve=nowhere),
    ):
        with httpx.Client(transport=transport) as client:
            for method in ("GET", "TRACE"):
                assert client.request(method, "http://a.test/x").status_code == 200
    assert ["Proxy-Authorization" in headers for _, headers in site.requests] == [True, False] * 2


@pytest.mark.kernel
def test_and_so_it_is_for_a_client_with_no_proxy(open_gate, inside, serve, monkeypatch):
    site = Site()
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{serve(site).port}")
    open_gate(allowing("a.test"), inside, nowhere)
    with inside.reach("a.test", 80) as sock:
        assert [get(sock, "/x", host)[0] for host in ("a.test", "b.test")] == [200, 403]
    assert [path for path, _ in site.requests] == ["http://a.test/x"]


def test_cancelling_ends_a_wait_for_the_proxy(serve, monkeypatch):
    def stall(sock):
        read_head(sock)
        dialer.cancel()
        sock.recv(1)

    monkeypatch.setenv("https_proxy", f"127.0.0.1:{serve(stall).port}")
    dialer = Dialer(allowing("a.test"), nowhere)
    with pytest.raises(ConnectionError):
        dialer.dial("a.test", 443, PATIENCE)


@pytest.fixture
def client(stack, names, certificate):
    def make(sandbox):
        transport = CheckedTransport(sandbox, resolve=names, verify=certificate.client)
        options = {"trust_env": False, "follow_redirects": True}
        return stack.enter_context(httpx.Client(transport=transport, **options))

    return make


def test_the_transport_checks_each_request(client, serve, certificate, names):
    site = Site()
    port = serve(site, tls=certificate.server).port
    site.files["/away"] = f"https://b.test:{port}/"
    checked = client(allowing("a.test", "localhost"))
    assert checked.post(f"https://a.test:{port}/", content=b"hi").text == f"a.test:{port} / hi"
    for path, headers in [("/away", {}), ("/", {"Host": "b.test"})]:
        with pytest.raises(PermissionDenied, match=f"--allow-host b.test:{port}"):
            checked.get(f"https://a.test:{port}{path}", headers=headers)
    assert set(names.asked) == {"a.test"}
    assert client(Sandbox.allow_all()).get(f"https://a.test:{port}/away").text.startswith("b.test")
    for sandbox in (Sandbox(), allowing("a.test")):
        with pytest.raises(PermissionDenied):
            client(sandbox).get(f"https://a.test:{port}/")


def test_the_transports_other_errors_are_those_of_httpx(client, serve, certificate):
    free = client(Sandbox.allow_all())
    with pytest.raises(httpx.ConnectError, match="CERTIFICATE"):
        free.get(f"https://c.test:{serve(Site(), tls=certificate.server).port}/")
    with pytest.raises(httpx.RemoteProtocolError):
        free.get(f"http://a.test:{serve(echo).port}/")
    with pytest.raises(httpx.ReadTimeout):
        free.get(
            f"http://a.test:{serve(lambda sock: sock.recv(999) and sock.recv(1)).port}/",
            timeout=httpx.Timeout(PATIENCE, read=0.05),
        )
    with pytest.raises(httpx.UnsupportedProtocol):
        free.get("ftp://a.test/")
