"""The HTTP and CONNECT proxy, on the host's loopback."""

import contextlib
import os
import random
import resource
import socket
import ssl
import struct
import subprocess
import sys
import threading

import pytest

from ringfence.net import bounds
from ringfence.policy.sandbox import Sandbox
from tests.net.rig import (
    PATIENCE,
    Names,
    Site,
    allowing,
    ask_tunnel,
    client_hello,
    echo,
    echoes,
    get,
    mutate,
    read_exactly,
    read_head,
    read_response,
    read_to_end,
)
from tests.support import eventually


@pytest.fixture
def proxy(open_gate):
    return open_gate(allowing("a.test", "*.wild.test", "localhost"))


@pytest.fixture
def tunnel(proxy):
    def open_tunnel(server):
        sock = proxy.connect()
        assert ask_tunnel(sock, f"a.test:{server.port}") == (200, b"")
        return sock

    return open_tunnel


def test_a_refused_name_is_reported_and_never_looked_up(proxy, serve, names):
    server = serve(echo)
    status, body = ask_tunnel(proxy.connect(), f"b.test:{server.port}")
    assert (status, body) == (403, f"ringfence: {proxy.watch.denials()[0]}\n".encode())
    assert get(proxy.connect(), "http://c.test/", "a.test")[0] == 403
    assert proxy.remedies() == [f"--allow-host b.test:{server.port}", "--allow-host c.test:80"]
    assert (names.asked, server.connections) == ([], 0)
    sock = proxy.connect()
    assert ask_tunnel(sock, f"X.Wild.Test.:{server.port}")[0] == 200
    assert echoes(sock)
    assert names.asked == ["x.wild.test"]


@pytest.mark.parametrize("sandbox", [Sandbox(allow_hosts=["localhost"]), allowing()])
def test_deny_and_an_empty_list_refuse_everything(open_gate, serve, sandbox):
    server, proxy = serve(echo), open_gate(sandbox)
    assert ask_tunnel(proxy.connect(), f"localhost:{server.port}")[0] == 403
    assert (proxy.remedies(), server.connections) == ([f"--allow-host localhost:{server.port}"], 0)


def test_with_no_namespace_localhost_goes_through_the_proxy_too(proxy):
    environment = proxy.gate.environment()
    assert environment["https_proxy"] == f"http://127.0.0.1:{proxy.gate.proxy_port}"
    assert environment["no_proxy"] == environment["NO_PROXY"] == ""


@pytest.mark.parametrize("address", ["127.0.0.1", "::ffff:127.0.0.1", "0.0.0.0"])
def test_a_name_at_a_local_address_needs_that_address_allowed(open_gate, serve, address):
    server = serve(echo)
    target = f"a.test:{server.port}"
    proxy = open_gate(allowing("a.test"), resolve=Names(address))
    assert (ask_tunnel(proxy.connect(), target)[0], server.connections) == (403, 0)
    assert proxy.remedies() == [f"--allow-host 127.0.0.1:{server.port}"]
    proxy = open_gate(allowing("a.test", f"127.0.0.1:{server.port}"), resolve=Names(address))
    assert ask_tunnel(proxy.connect(), target)[0] == 200


def test_an_ordinary_failure_is_no_denial(open_gate, stack):
    closed = stack.enter_context(socket.socket())
    closed.bind(("127.0.0.1", 0))
    proxy = open_gate(allowing("a.test", "localhost"), resolve=lambda name: [])
    status, body = ask_tunnel(proxy.connect(), "a.test:443")
    assert (status, b"not known" in body) == (502, True)
    status, body = ask_tunnel(proxy.connect(), f"127.0.0.1:{closed.getsockname()[1]}")
    assert (status, b"refused" in body) == (502, True)
    assert proxy.remedies() == []


def test_requests_on_one_connection_each_go_where_they_say(proxy, serve):
    site, other = Site(), Site()
    one, two = serve(site), serve(other)
    sock = proxy.connect()
    for _ in range(2):
        answer = get(sock, f"http://a.test:{one.port}/x?y", "a.test", "Proxy-Authorization: no")
        assert answer == (200, b"a.test /x ")
    assert get(sock, f"http://a.test:{two.port}", "a.test") == (200, b"a.test / ")
    assert get(sock, f"http://b.test:{two.port}/", "b.test")[0] == 403
    assert (one.connections, len(site.requests), len(other.requests)) == (1, 2, 1)
    assert site.requests[0][0] == "/x?y"
    assert "Proxy-Authorization" not in site.requests[0][1]


def test_an_answer_is_never_taken_for_that_of_an_earlier_request(proxy, serve):
    silent, other = serve(read_to_end), serve(Site())
    sock = proxy.connect()
    ask = b"GET http://a.test:%d/ HTTP/1.1\r\nHost: a.test\r\n\r\n"
    sock.sendall(ask % silent.port + ask % other.port)
    assert read_to_end(sock) == b""


def test_a_body_may_wait_for_the_servers_consent(proxy, serve):
    sock, body = proxy.connect(), random.Random(1).randbytes(1 << 20)
    sock.sendall(
        b"POST http://a.test:%d/ HTTP/1.1\r\nHost: a.test\r\nExpect: 100-continue\r\n"
        b"Content-Length: %d\r\n\r\n" % (serve(Site()).port, len(body))
    )
    assert read_response(sock)[0] == 100
    sock.sendall(body)
    assert read_response(sock) == (200, b"a.test / " + body)


def test_a_websocket_passes(proxy, serve):
    def switch(sock):
        assert read_head(sock).startswith(b"GET /ws ")
        sock.sendall(b"HTTP/1.1 101 Switching\r\n\r\n")
        echo(sock)

    sock, url = proxy.connect(), f"http://a.test:{serve(switch).port}/ws"
    assert get(sock, url, "a.test", "Upgrade: websocket", "Connection: Upgrade")[0] == 101
    assert echoes(sock, b"\x81\x02hi")


def test_an_https_url_sent_in_clear_is_fetched_with_verified_tls(
    proxy, serve, certificate, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", certificate.path)
    body = random.Random(2).randbytes(3 << 20)
    port = serve(Site({"/big": body}), tls=certificate.server).port
    sock = proxy.connect()
    for _ in range(2):
        assert get(sock, f"https://a.test:{port}/big", "a.test") == (200, body)
    status, why = get(proxy.connect(), f"https://x.wild.test:{port}/", "x.wild.test")
    assert (status, b"CERTIFICATE_VERIFY_FAILED" in why) == (502, True)


def test_the_host_header_must_be_allowed(proxy, serve, tunnel):
    site = Site()
    server = serve(site)
    assert get(proxy.connect(), f"http://a.test:{server.port}/", "b.test")[0] == 403
    sock = tunnel(server)
    assert get(sock, "/", "a.test")[0] == 200
    assert get(sock, "/", "b.test:1")[0] == 403
    assert [headers["Host"] for _, headers in site.requests] == ["a.test"]
    (denial,) = proxy.watch.denials()
    assert (denial.target, "asked a.test" in denial.note) == (f"b.test:{server.port}", True)


def test_so_must_that_of_a_later_request_to_the_same_server(proxy, serve):
    site, sock = Site(), proxy.connect()
    url = f"http://a.test:{serve(site).port}/"
    assert [get(sock, url, host)[0] for host in ("a.test", "b.test")] == [200, 403]
    assert len(site.requests) == 1


def test_a_further_tunnel_is_held_to_the_allowed_ports(open_gate, serve):
    def second_proxy(sock):
        if read_head(sock):
            sock.sendall(b"HTTP/1.1 200 Fine\r\n\r\n")

    port = serve(second_proxy).port
    proxy = open_gate(allowing(f"a.test:{port}", "a.test:1", "localhost"))
    for target, status in [("a.test:1", 200), ("a.test:2", 403)]:
        sock = proxy.connect()
        assert ask_tunnel(sock, f"a.test:{port}")[0] == 200
        assert ask_tunnel(sock, target)[0] == status


def test_the_tls_server_name_must_be_allowed(proxy, serve, tunnel, certificate):
    server = serve(echo, tls=certificate.server)
    with certificate.client.wrap_socket(tunnel(server), server_hostname="a.test") as sock:
        assert echoes(sock)
    with pytest.raises(ssl.SSLError, match="ACCESS_DENIED"):
        certificate.client.wrap_socket(tunnel(server), server_hostname="b.test")
    assert proxy.remedies() == [f"--allow-host b.test:{server.port}"]


def test_a_server_may_speak_first_and_answer_after_the_client_has_finished(serve, tunnel):
    def count(sock):
        sock.sendall(b"hello")
        sock.sendall(b"%d" % len(read_to_end(sock)))

    sock = tunnel(serve(count))
    assert read_exactly(sock, 5) == b"hello"
    sock.sendall(b"x" * 3_000_000)
    sock.shutdown(socket.SHUT_WR)
    assert read_to_end(sock) == b"3000000"


def test_a_reset_does_not_look_like_a_clean_end(serve, tunnel):
    def crash(sock):
        sock.recv(1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    sock = tunnel(serve(crash))
    sock.sendall(b"\0")
    with pytest.raises(ConnectionResetError):
        sock.recv(1)


def test_connect_needs_no_host_header_and_data_may_follow_at_once(proxy, serve):
    sock = proxy.connect()
    sock.sendall(b"CONNECT a.test:%d HTTP/1.1\r\n\r\nearly" % serve(echo).port)
    assert (read_response(sock)[0], read_exactly(sock, 5)) == (200, b"early")


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"\x16\x03\x01\x02\x00", 400),
        (b"hello there\n", 400),
        (b"GET / HTTP/1.1\r\nHost: a.test\r\n\r\n", 400),
        (b"GET ftp://a.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n", 400),
        (b"GET http://a.test@b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n", 400),
        (b"GET http://a.test/ HTTP/1.1\r\nHost: a.test\r\nHost: b.test\r\n\r\n", 400),
        (b"CONNECT a.test HTTP/1.1\r\n\r\n", 400),
        (b"CONNECT 127.1:80 HTTP/1.1\r\n\r\n", 400),
        pytest.param(b"GET http://a.test/ HTTP/1.1\r\nX: " + b"a" * 200_000, 431, id="long"),
        pytest.param(b"\r\n" * 50_000, 431, id="blank"),
    ],
)
def test_bad_input_is_refused_before_any_lookup(open_gate, sent, status):
    asked = []
    sock = open_gate(allowing("a.test"), resolve=lambda name: asked.append(name) or []).connect()
    sock.sendall(sent)
    assert (read_response(sock)[0], asked) == (status, [])


@pytest.mark.parametrize("sent", [b"", b"GET http://a.test/ HT"])
def test_a_slow_client_is_timed_out(proxy, monkeypatch, sent):
    monkeypatch.setattr(bounds, "HEAD_SECONDS", 0.05)
    sock = proxy.connect()
    sock.sendall(sent)
    assert read_response(sock)[0] == 408


def test_a_stuck_lookup_stalls_no_other_connection(open_gate, serve, stack):
    asked, release = threading.Event(), threading.Event()
    proxy = open_gate(
        allowing("a.test", "localhost"), resolve=lambda _: (asked.set(), release.wait(), [])[-1]
    )
    stack.callback(release.set)
    proxy.connect().sendall(b"CONNECT a.test:1 HTTP/1.0\r\n\r\n")
    assert asked.wait(PATIENCE)
    assert ask_tunnel(proxy.connect(), f"localhost:{serve(echo).port}")[0] == 200


def test_an_idle_flood_makes_way_but_busy_connections_stay(proxy, serve, tunnel, monkeypatch):
    monkeypatch.setattr(bounds, "CONNECTIONS", 4)
    server = serve(echo)
    busy = [tunnel(server)]
    assert echoes(busy[0])
    flood = [proxy.connect() for _ in range(30)]
    for _ in range(3):
        busy.append(tunnel(server))
        assert echoes(busy[-1])
    assert all(read_to_end(sock) == b"" for sock in flood)
    assert read_response(proxy.connect())[0] == 503
    assert all(map(echoes, busy))
    assert [denial.rule for denial in proxy.watch.denials()] == [
        "too many connections are open at once"
    ]


def test_500_connections_fit_under_the_usual_descriptor_limit(serve, stack):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < 2048:
        pytest.skip("needs a hard limit of 2,048 descriptors")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
    program = f"""
import resource
from ringfence.net.gate import Gate
from ringfence.policy.sandbox import Sandbox
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, {hard}))
print(Gate(Sandbox(network="allowlist", allow_hosts=["localhost"]), None).proxy_port, flush=True)
open(0).read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    host = stack.enter_context(subprocess.Popen([sys.executable, "-c", program], **pipes))
    address, server = ("127.0.0.1", int(host.stdout.readline())), serve(echo)
    clients = []
    for _ in range(500):
        clients.append(stack.enter_context(socket.create_connection(address, PATIENCE)))
        assert ask_tunnel(clients[-1], f"127.0.0.1:{server.port}")[0] == 200
    assert all(map(echoes, clients))


def test_the_gate_leaves_spare_descriptors(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (1024, 1024))
    assert [bounds.has_room_after(number) for number in (959, 960)] == [True, False]


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_fuzzed_clients_that_leave_at_any_moment_leave_nothing_behind(open_gate, serve):
    chance, port = random.Random(7), serve(echo).port
    # Every name leads to our own server's address, and only its port is allowed.
    proxy = open_gate(allowing(f"a.test:{port}", f"localhost:{port}"))
    descriptors = len(os.listdir("/proc/self/fd"))
    connect = b"CONNECT a.test:%d HTTP/1.1\r\n\r\n" % port
    post = b"POST http://a.test:%d/ HTTP/1.1\r\nHost: a.test\r\n" % port
    chunks = post + b"Transfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n"
    parts = [connect, chunks, post + b"Upgrade: x\r\n\r\n", client_hello("b.test")]
    for _ in range(400):
        stream = b"".join(chance.choices(parts, k=2))
        with socket.create_connection(("127.0.0.1", proxy.gate.proxy_port), PATIENCE) as sock:
            sock.sendall(mutate(stream, chance) if chance.random() < 0.7 else stream)
            if chance.random() < 0.7:
                with contextlib.suppress(OSError):
                    sock.shutdown(socket.SHUT_WR)
                read_to_end(sock)
    eventually(lambda: len(os.listdir("/proc/self/fd")) <= descriptors)
    assert ask_tunnel(proxy.connect(), f"a.test:{port}")[0] == 200


def test_closing_ends_every_thread_and_descriptor(open_gate, serve, stack):
    def flood(sock):
        for _ in range(1000):
            sock.sendall(bytes(1 << 16))

    def held():
        return {*os.listdir("/proc/self/task")}, len(os.listdir("/proc/self/fd"))

    servers = [serve(echo), serve(flood)]
    threads, descriptors = held()
    proxy = open_gate(allowing("localhost"))
    clients = [proxy.connect() for _ in range(3)]
    for sock, server in zip(clients[1:], servers, strict=True):
        assert ask_tunnel(sock, f"localhost:{server.port}")[0] == 200
    proxy.gate.close()
    proxy.gate.close()
    eventually(lambda: held()[0] <= threads and held()[1] <= descriptors + len(clients))
    assert read_to_end(clients[1]) == b""
