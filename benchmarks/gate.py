"""The network gate on loopback: throughput, time added to a connection, and many at once.

The gate, the server and the client are three processes, as they are in use. Each figure through
the gate is interleaved with the same work done directly.
"""

import argparse
import multiprocessing
import os
import resource
import socket
import statistics
import sys
import threading
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from ringfence.net.gate import Gate
from ringfence.policy.sandbox import Sandbox
from tests.net.rig import Names, Namespace, Server, allowing, ask_tunnel, echo, echoes, read_head

BLOCK = bytes(1 << 20)
BLOCKS = 512
AT_ONCE = 500


def send_blocks(sock):
    if read_head(sock).startswith(b"GET"):
        sock.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
        for _ in range(BLOCKS):
            sock.sendall(BLOCK)
    else:
        receive(sock, BLOCKS * len(BLOCK))


def receive(sock, size=sys.maxsize):
    buffer, total = bytearray(1 << 20), 0
    while total < size and (count := sock.recv_into(buffer)):
        total += count
    return total


def run_servers(channel):
    channel.send([Server(handle).port for handle in (echo, send_blocks)])
    channel.recv()


def run_gate(channel, inside, ports):
    sandbox = allowing("a.test", *(f"localhost:{port}" for port in ports))
    channel.send(Gate(sandbox, inside.open_sockets, resolve=Names()).proxy_port)
    while channel.recv():
        channel.send(time.process_time())


def start(target, *args):
    ours, theirs = multiprocessing.Pipe()
    fork = multiprocessing.get_context("fork")
    fork.Process(target=target, args=(theirs, *args), daemon=True).start()
    return ours, ours.recv()


def transfer(sock, url, upload):
    """Gigabytes a second."""
    size, started = BLOCKS * len(BLOCK), time.perf_counter()
    with sock:
        if upload:
            sock.sendall(b"PUT %s HTTP/1.1\r\nHost: a.test\r\n" % url)
            sock.sendall(b"Content-Length: %d\r\n\r\n" % size)
            for _ in range(BLOCKS):
                sock.sendall(BLOCK)
            receive(sock)
        else:
            sock.sendall(b"GET %s HTTP/1.1\r\nHost: a.test\r\n\r\n" % url)
            assert receive(sock) > size
    return size / (time.perf_counter() - started) / 1e9


def time_deny_mode():
    inside, spent, rounds = Namespace(), [], 200
    for _ in range(rounds):
        made = inside.socket(kind=socket.SOCK_DGRAM).detach()
        times = [time.perf_counter()]
        gate = Gate(Sandbox(), lambda _kinds, made=made: [made])
        times.append(time.perf_counter())
        watch = gate.watch()
        watch.denials()
        watch.close()
        times.append(time.perf_counter())
        gate.close()
        spent.append((times[1] - times[0], times[2] - times[1]))
    inside.close()
    started, watched = (statistics.median(column) * 1e6 for column in zip(*spent, strict=True))
    print(f"deny: a gate starts in {started:.0f} us, and a watch costs {watched:.1f} us")


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 8192), hard))
    inside = Namespace()
    _servers, (echo_port, bulk_port) = start(run_servers)
    gate, proxy_port = start(run_gate, inside, (echo_port, bulk_port))
    address = inside.ask("a.test")[1]

    def gate_seconds():
        gate.send(True)
        return gate.recv()

    def connect(route, sock, port):
        sock.settimeout(None)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if route in ("direct", "by name"):
            sock.connect(("127.0.0.1" if route == "direct" else address, port))
        else:
            sock.connect(("127.0.0.1", proxy_port))
        if route == "CONNECT":
            assert ask_tunnel(sock, f"a.test:{port}")[0] == 200
        return sock

    def fresh(route):
        return socket.socket() if route == "direct" else inside.socket()

    routes = ("direct", "by name", "CONNECT", "HTTP proxy")
    for upload in (False, True):
        rates, cpu = {route: [] for route in routes}, dict.fromkeys(routes, 0.0)
        for route in routes * 3:
            url = b"http://a.test:%d/" % bulk_port if route == "HTTP proxy" else b"/"
            before = gate_seconds()
            rates[route].append(transfer(connect(route, fresh(route), bulk_port), url, upload))
            cpu[route] += (gate_seconds() - before) / 3
        direct = statistics.median(rates["direct"])
        for route in routes[1:]:
            rate = statistics.median(rates[route])
            print(
                f"{'upload' if upload else 'download'}, {route}: {rate:.2f} GB/s (target 1), "
                f"{rate / direct:.2f} of direct, "
                f"{BLOCKS * len(BLOCK) / cpu[route] / 1e9:.2f} GB per CPU second of the gate"
            )

    waits = {route: [] for route in routes[:3]}
    for route in routes[:3] * 500:
        with fresh(route) as sock:
            started = time.perf_counter()
            assert echoes(connect(route, sock, echo_port), b"\0")
            waits[route].append((time.perf_counter() - started) * 1000)
        time.sleep(0.001)  # so that one connection's end is not counted in the next one's start
    direct = statistics.median(waits["direct"])
    for route in routes[1:3]:
        added = statistics.median(waits[route]) - direct
        print(f"connection, {route}: {added:.2f} ms added to {direct:.2f} ms (target under 1)")

    socks, served = [fresh("CONNECT") for _ in range(AT_ONCE)], []
    everyone = threading.Barrier(AT_ONCE, timeout=30)

    def client(sock):
        with connect("CONNECT", sock, echo_port):
            everyone.wait()
            served.append(echoes(sock, bytes(4096)))

    threads = [threading.Thread(target=client, args=(sock,)) for sock in socks]
    started = time.perf_counter()
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    print(f"at once: {sum(served)} of {AT_ONCE} served in {time.perf_counter() - started:.2f} s")
    time_deny_mode()


if __name__ == "__main__":
    main()
