"""The options of a block."""

import pytest

from ringfence import Caps, Interpreter, SandboxPolicy, SettingsError
from ringfence.script.runtime import block
from ringfence.script.runtime.block_policy import choose, limits_of, matching_entry


def test_it_is_a_frozen_value():
    policy = SandboxPolicy(allow=["fs-read", Caps.NETWORK], memory="1M", deny=["a"])
    assert policy == SandboxPolicy(allow=Caps.FS_READ | Caps.NETWORK, memory=1 << 20, deny=("a",))
    assert limits_of(policy.replace(timeout=9)).timeout == 9
    with pytest.raises(AttributeError):
        policy.quiet = True


@pytest.mark.parametrize(
    "options",
    [
        {"allow": "fs-read"},
        {"allow": ["all"]},
        {"allow": None},
        {"apis": "len"},
        {"deny": [1]},
        {"deny": [""]},
        {"deny": ["x"] * 1001},
        {"inherit": {"a": 1}},
        {"timeout": float("nan")},
        {"timeout": -1},
        {"steps": 1.5},
        {"steps": 10**5000},
        {"memory": "lots"},
        {"quiet": 1},
    ],
    ids=lambda options: next(iter(options)),
)
def test_bad_options_are_refused(options):
    with pytest.raises(SettingsError):
        SandboxPolicy(**options)


@pytest.mark.parametrize(
    ("pattern", "barred", "spared"),
    [
        ("open", "open", "opener"),
        ("network_*", "network_", "my_network_x"),
        ("*/exists?", "file/exists?", "file/existsx"),
        ("a*b*a", "aba", "ab"),
        ("ab*ba", "abba", "aba"),
        ("[a]", "[a]", "a"),
    ],
)
def test_deny_patterns(pattern, barred, spared):
    policy = SandboxPolicy(deny=[pattern])
    assert (matching_entry(policy, barred), matching_entry(policy, spared)) == (pattern, None)


def test_options_beside_a_named_policy_only_narrow_it():
    named = SandboxPolicy(
        allow=["fs-read", "llm"], apis=["a", "b"], deny=["x"], timeout=1, quiet=True
    )
    asked = {"allow": ["llm", "shell"], "apis": ["b", "c"], "deny": ["y"], "timeout": 9, "steps": 5}
    assert choose({"p": named}, {"policy": "p", "quiet": False, **asked}) == SandboxPolicy(
        allow=["llm"], apis=["b"], deny=["x", "y"], timeout=1, steps=5, quiet=True
    )


def test_a_script_cannot_raise_a_quota_that_a_named_policy_left_at_its_default():
    chosen = choose({"p": SandboxPolicy()}, {"policy": "p", "timeout": 999})
    assert limits_of(chosen).timeout == 5


def test_a_long_size_is_refused_and_not_echoed():
    with pytest.raises(SettingsError, match=r"^the block option memory takes a size such as 64M$"):
        SandboxPolicy(memory="x" * 1000)


def test_nested_blocks_match_a_name_against_each_deny_list_once(monkeypatch):
    asked = []
    match = block.matching_entry
    monkeypatch.setattr(block, "matching_entry", lambda p, n: asked.append((p, n)) or match(p, n))
    source = """(define (f n)
                  (if (= n 20) (try (abs 1) (catch e (:function e)))
                      (sandbox {:deny [(if (= n 0) "abs" (str "a" n))]} (f (+ n 1)))))
                (f 0)"""
    assert Interpreter().eval_str(source) == "abs"
    assert len(asked) == len(set(asked)) > 20
