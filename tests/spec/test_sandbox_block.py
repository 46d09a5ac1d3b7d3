"""Zexus's `sandbox` block: its scope, its lack of rights, and the host's policy for it."""

from types import SimpleNamespace

import pytest

from ringfence import HostProxy, PermissionDenied, Sandbox, SandboxPolicy, ScriptError
from tests.script.zexus.running import interpreter, value_of


@pytest.mark.parametrize("sandbox", [Sandbox.allow_all(), Sandbox()], ids=["all", "default"])
def test_a_block_cannot_write_even_to_tmp(sandbox, in_tmp):
    write = f'write_file("{in_tmp}/test.txt", "hello")'
    with pytest.raises(PermissionDenied, match="fs-write"):
        value_of(f"sandbox {{ {write} }}", sandbox=sandbox)
    assert not list(in_tmp.iterdir())
    value_of(write, sandbox=sandbox)
    assert (in_tmp / "test.txt").read_text() == "hello"


def test_a_block_reaches_the_network_only_by_opting_in(server):
    get = f'http_get("http://127.0.0.1:{server.port}/")'
    with pytest.raises(PermissionDenied, match="network"):
        value_of(f"sandbox {{ {get} }}")
    assert server.connections == 0
    value_of(f'sandbox(allow = ["network"]) {{ {get} }}')
    assert server.connections == 1


def test_a_constant_of_a_block_shadows_the_outer_one_and_then_goes():
    zx = interpreter()
    assert zx.eval_str("const x = 1; [sandbox { const x = 42; const y = 2; x * y }, x]") == [84, 1]
    with pytest.raises(ScriptError, match="unknown name 'y'"):
        zx.eval_str("y")


@pytest.mark.parametrize("call", ["open()", "network_send()", "external_bridge.call()"])
def test_the_hosts_policy_bars_the_names_that_it_lists(call):
    barring = SandboxPolicy(deny=["open", "network_*", "external_bridge"])
    zx, calls = interpreter(policies={"barring": barring}), []

    def record():
        calls.append(call)

    for name in ("open", "network_send", "other"):
        zx.register_fn(name, record)
    zx.global_env["external_bridge"] = HostProxy(SimpleNamespace(call=record), ["call"])
    with pytest.raises(PermissionDenied, match="deny list"):
        zx.eval_str(f'sandbox("barring") {{ {call} }}')
    assert calls == []
    zx.eval_str(f'sandbox("barring") {{ other() }}; {call}')
    assert len(calls) == 2
