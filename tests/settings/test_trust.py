import itertools
import json
import stat
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ringfence import Caps
from ringfence.policy.hosts import host_denial
from ringfence.policy.sandbox import FILESYSTEM_MODES, NETWORK_MODES, passes
from ringfence.settings import trust
from ringfence.settings.keys import check
from ringfence.settings.layers import Loader, load
from tests.settings.files import project_file, user_file

LISTED = {"networkMode": "allowlist", "networkAllowlist": ["*.a.test", "b.test"]}


@pytest.mark.parametrize(
    ("user", "project", "held"),
    [
        ({}, {"filesystemMode": "danger-full-access"}, "workspace-write"),
        ({"filesystemMode": "read-only"}, {"filesystemMode": "workspace-write"}, "read-only"),
        ({}, {"networkMode": "allowlist"}, "deny"),
        (LISTED, {"networkMode": "allow-all"}, "allowlist"),
        (LISTED, {"networkAllowlist": ["x.a.test", "c.test"]}, ("x.a.test",)),
        ({}, {"approvalPolicy": "never"}, "on-failure"),
        ({}, {"approvalPolicy": "on-request"}, "on-failure"),
        ({"approvalPolicy": "never"}, {"approvalPolicy": "on-failure"}, "never"),
        ({"allowWrite": ["/a"]}, {"allowWrite": ["/a", "/a/.git/hooks"]}, ("/a",)),
        ({"allowWrite": ["/a"]}, {"allowWrite": ["/a/link/.."]}, ()),
        ({}, {"allowRead": ["~/.ssh"]}, ()),
        ({"denyRead": ["/a"]}, {"denyRead": ["/b"]}, ("/b", "/a")),
        ({"denyWrite": ["/a/b"]}, {"denyWrite": []}, ("/a/b",)),
        ({"passEnv": ["NPM_TOKEN"]}, {"passEnv": ["*"]}, ("NPM_TOKEN",)),
        ({"denied": ["llm"]}, {"denied": ["shell"]}, Caps.LLM | Caps.SHELL),
        ({"limits": {"timeout": 5}}, {"limits": {"timeout": None}}, 5),
        ({}, {"limits": {"output": "1G"}}, 1 << 20),
        ({}, {"backend": "landlock"}, None),
    ],
)
def test_a_loosening_value_waits_for_trust(scratch, user, project, held):
    user_file(user)
    project_file(scratch, project)
    ((name, wanted),) = check(project).items()
    loader = Loader(scratch)
    before = loader.current()
    assert before.values[name] == held
    (notice,) = before.notices
    assert name in notice and "ringfence trust" in notice
    assert name in str(before.untrusted)
    before.untrusted.trust()
    after = loader.current()
    assert (after.values[name], after.sources[name]) == (wanted, "project")
    assert (after.notices, after.untrusted) == ((), None)
    assert trust.revoke(scratch)
    assert loader.current().values[name] == held


@pytest.mark.parametrize(
    ("user", "project"),
    [
        ({}, {"filesystemMode": "read-only", "approvalPolicy": "unless-trusted"}),
        ({}, {"networkMode": "deny", "networkAllowlist": ["example.com"]}),
        ({}, {"approvalTimeoutSeconds": 600, "limits": {"timeout": 5}, "denyRead": [".env"]}),
        ({"networkMode": "allow-all"}, LISTED),
        (LISTED, {"networkAllowlist": ["x.a.test:443"]}),
        ({"denyRead": ["./a/"], "allowWrite": ["/b"]}, {"denyRead": ["a", "c"], "allowWrite": []}),
        ({"passEnv": ["NPM_*"]}, {"passEnv": ["NPM_TOKEN"]}),
    ],
)
def test_what_loosens_nothing_applies_with_no_question(scratch, user, project):
    user_file(user)
    project_file(scratch, project)
    settings = load(scratch)
    assert check(project).items() <= settings.values.items()
    assert (settings.notices, settings.untrusted) == ((), None)


@pytest.mark.parametrize("layer", ["flags", "overrides"])
def test_a_projects_unused_allowlist_cannot_be_woken_without_trust(scratch, layer):
    project_file(scratch, {"networkMode": "deny", "networkAllowlist": ["a.test"]})
    loader = Loader(scratch, **{layer: {"networkMode": "allowlist"}})
    assert loader.current().sandbox.allow_hosts == ()
    loader.current().untrusted.trust()
    assert loader.current().sandbox.allow_hosts == ("a.test",)


def some(*entries):
    return st.lists(st.sampled_from(entries), max_size=3)


SETTINGS = st.fixed_dictionaries(
    {},
    optional={
        "filesystemMode": st.sampled_from(FILESYSTEM_MODES),
        "networkMode": st.sampled_from(NETWORK_MODES),
        "networkAllowlist": some("a.test", "*.a.test", "x.a.test:80", "b.test"),
        **dict.fromkeys(["allowWrite", "denyWrite", "allowRead", "denyRead"], some("/a", "/a/b")),
        "passEnv": some("*", "A*", "AB", "B"),
        "denied": some("shell", "llm"),
        "limits": st.fixed_dictionaries({"timeout": st.sampled_from([None, 1, 2])}),
    },
)


@given(user=SETTINGS, project=SETTINGS)
def test_an_untrusted_project_never_allows_more_than_the_user(scratch, user, project):
    user_file(user)
    project_file(scratch, project)
    own, got = load(scratch / "elsewhere").sandbox, load(scratch).sandbox
    assert FILESYSTEM_MODES.index(got.filesystem) <= FILESYSTEM_MODES.index(own.filesystem)
    for host in ("a.test", "x.a.test", "b.test", "c.test"):
        for port in (80, 443):
            assert host_denial(got, host, port) or not host_denial(own, host, port)
    assert {*got.allow_write} <= {*own.allow_write} and {*got.allow_read} <= {*own.allow_read}
    assert {*got.deny_write} >= {*own.deny_write} and {*got.deny_read} >= {*own.deny_read}
    assert all(passes(own, name) for name in ("AB", "AC", "B", "C") if passes(got, name))
    assert got.denied | own.denied == got.denied
    assert got.limits.narrow(own.limits) == got.limits


def test_trust_covers_the_sandbox_values_of_one_workspace(scratch):
    one, other = scratch / "one", scratch / "other"
    for folder in (one, other):
        project_file(folder, {"allowWrite": ["/a", "/b"]})
    load(one).untrusted.trust()
    project_file(one, '{"theme": 1, /* tidy */ "sandbox": {"allowWrite": ["/b", "/a"]}}')
    assert load(one).untrusted is None
    assert load(other).untrusted
    project_file(one, {"allowWrite": ["/a", "/b", "/c"]})
    assert load(one).sandbox.allow_write == ()


def test_only_what_was_shown_is_trusted(scratch):
    project_file(scratch, {"allowWrite": ["/a"]})
    shown = load(scratch).untrusted
    project_file(scratch, {"allowWrite": ["/"]})
    shown.trust()
    assert load(scratch).sandbox.allow_write == ()


def test_a_question_shows_control_characters(scratch):
    project_file(scratch, {"allowWrite": ["/\x1b[2K\n"], "passEnv": ["A\u202e"]})
    assert all(line.isprintable() for line in load(scratch).untrusted.changes)


def test_the_record_is_private_and_keeps_its_format(scratch):
    project_file(scratch, {"networkMode": "allow-all", "limits": {"memory": "1K"}})
    load(scratch).untrusted.trust()
    record = Path(trust.record_path(scratch))
    assert stat.S_IMODE(record.stat().st_mode) == 0o600
    content = json.loads(record.read_text())
    assert content == {
        "version": 1,
        "workspace": str(scratch),
        "sandbox": {"networkMode": "allow-all", "limits": {"memory": 1024}},
    }
    for damage in (b"", b"{", b"\xff", b"[]", json.dumps({**content, "version": 2}).encode()):
        record.write_bytes(damage)
        assert load(scratch).sandbox.network == "deny"


ANY_LIST = [{}, {"networkAllowlist": ["b.test"]}]
ANY_NETWORK = [
    {**mode, **hosts}
    for mode in ({}, *({"networkMode": each} for each in NETWORK_MODES))
    for hosts in ANY_LIST
]


@pytest.mark.parametrize("layer", ["flags", "overrides"])
def test_no_mix_of_modes_lets_an_untrusted_project_add_a_host(scratch, layer):
    def reaches(folder, above):
        return not host_denial(load(folder, **{layer: above}).sandbox, "theirs.test", 443)

    added = []
    for user, mode in itertools.product(ANY_NETWORK, ANY_NETWORK[:: len(ANY_LIST)]):
        user_file(user)
        project_file(scratch, {**mode, "networkAllowlist": ["theirs.test"]})
        added += [
            (user, mode, above)
            for above in ANY_NETWORK
            if reaches(scratch, above) and not reaches(scratch / "elsewhere", above)
        ]
    assert added == []
