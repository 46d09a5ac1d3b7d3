"""The HTTP effect, against servers on loopback."""

import gzip
import socket

import pytest

from ringfence import (
    Interpreter,
    InterpreterBuilder,
    LimitExceeded,
    Limits,
    PermissionDenied,
    Sandbox,
    ScriptError,
)


def only(*servers, names=()):
    hosts = [f"{name}:{server.port}" for server in servers for name in ("127.0.0.1", *names)]
    return Interpreter.new_with_sandbox(Sandbox(network="allowlist", allow_hosts=hosts))


def limited(**limits):
    return InterpreterBuilder().with_limits(Limits(**limits)).build()


def test_any_status_is_a_reply(serve):
    server = serve(lambda _: (404, {"X-Why": "gone"}, "é"))
    source = (
        f'(define r (http/get "{server.url}/a?b")) [(:status r) (:x-why (:headers r)) (:body r)]'
    )
    assert list(Interpreter().eval_str(source)) == [404, "gone", "é"]
    assert server.requests[0].path == "/a?b"


@pytest.mark.parametrize(
    ("call", "method", "body", "kind"),
    [
        ("http/delete U", "DELETE", b"", None),
        ('http/post U "é"', "POST", "é".encode(), None),
        ("http/post U {:a [1]}", "POST", b'{"a":[1]}', "application/json"),
        ('http/put U {} {:headers {"Content-Type" "x/y"}}', "PUT", b"{}", "x/y"),
        ('http/put U \'(1 "a") {:headers {:content-type "x/z"}}', "PUT", b'(1 "a")', "x/z"),
        ('http/request "patch" U {} "b"', "PATCH", b"b", None),
        ('http/request "HEAD" U', "HEAD", b"", None),
    ],
)
def test_what_is_sent(call, method, body, kind, serve):
    server = serve()
    Interpreter().eval_str(f"({call})".replace(" U", f' "{server.url}"'))
    (request,) = server.requests
    assert (request.method, request.body) == (method, body)
    assert request.headers.get("content-type") == kind


def test_a_header_cannot_smuggle_another(serve):
    server = serve()
    with pytest.raises(ScriptError, match="IO error: http GET"):
        Interpreter().eval_str(f'(http/get "{server.url}" {{:headers {{:a "1\\r\\nb: 2"}}}})')
    assert server.requests == []


def test_each_redirect_obeys_the_host_rules_and_drops_credentials(serve):
    target = serve()
    first = serve(lambda _: (302, {"location": target.url}, ""))
    source = f'(:body (http/get "{first.url}" {{:headers {{:authorization "secret"}}}}))'
    with pytest.raises(PermissionDenied, match=f"http/get.*--allow-host .*:{target.port}"):
        only(first).eval_str(source)
    assert (len(first.requests), target.requests) == (1, [])
    assert only(first, target).eval_str(source) == "hello"
    assert "authorization" not in target.requests[0].headers


def test_names_and_the_network_mode(serve):
    server = serve()
    source = f'(:body (http/get "http://api.test:{server.port}"))'
    for interpreter in (
        only(server, names=["other.test"]),
        Interpreter.new_with_sandbox(Sandbox()),
    ):
        with pytest.raises(PermissionDenied, match=r"api\.test"):
            interpreter.eval_str(source)
    assert server.requests == []
    assert only(server, names=["api.test"]).eval_str(source) == "hello"


def test_redirects_end(serve):
    server = serve(lambda _: (302, {"location": "/"}, ""))
    with pytest.raises(ScriptError, match="more than 10 redirects"):
        Interpreter().eval_str(f'(http/get "{server.url}")')


def test_no_cookie_passes_between_calls(serve):
    server = serve(lambda _: (200, {"set-cookie": "a=1"}, ""))
    Interpreter().eval_str(f'(http/get "{server.url}") (http/get "{server.url}")')
    assert "cookie" not in server.requests[1].headers


def test_a_refused_connection_is_an_io_error():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(ScriptError, match=f"IO error: http GET {url}: .*refused"):
            Interpreter().eval_str(f'(http/get "{url}")')


def test_a_dripping_reply_is_given_up_in_time(serve):
    def drip():
        for _ in range(1000):
            if not server.ended.wait(0.02):
                yield b"x"

    server = serve(lambda _: (200, {}, drip()))
    with pytest.raises(ScriptError, match="timed out"):
        Interpreter().eval_str(f'(http/get "{server.url}" {{:timeout 200}})')
    with pytest.raises(LimitExceeded, match="timeout"):
        limited(timeout=0.2).eval_str(f'(try (http/get "{server.url}") (catch e 0))')


def test_a_compressed_reply_is_inflated_within_the_quota(serve):
    size = 20 << 20
    packed = gzip.compress(bytes(size), 1)
    server = serve(lambda _: (200, {"content-encoding": "gzip"}, packed))
    source = f'(length (:body (http/get "{server.url}")))'
    assert Interpreter().eval_str(source) == size
    with pytest.raises(LimitExceeded, match="memory"):
        limited(memory=2 << 20).eval_str(source)


def test_the_reply_names_its_encoding(serve):
    server = serve(lambda _: (200, {"content-type": "text/plain; charset=latin-1"}, b"\xe9"))
    assert Interpreter().eval_str(f'(:body (http/get "{server.url}"))') == "é"
