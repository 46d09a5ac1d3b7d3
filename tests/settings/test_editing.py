import json
import os
import random
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from ringfence import SettingsError
from ringfence.settings import editing, jsonc
from ringfence.settings.keys import check
from ringfence.settings.layers import load
from tests.settings.files import project_file, user_file, write

BEFORE = """\
// mine
{
\t"theme": "é", /* keep */
\t"sandbox": {
\t\t"networkMode": "deny", // for now
\t\t"allowWrite": [
\t\t\t"/a", // the cache
\t\t\t"/b"
\t\t],
\t\t"backend": "srt"
\t},
\t"big": 1.50e3
}
"""
AFTER = """\
// mine
{
\t"theme": "é", /* keep */
\t"sandbox": {
\t\t"networkMode": "allow-all", // for now
\t\t"allowWrite": [
\t\t\t"/a", // the cache
\t\t\t"/ü"
\t\t],
\t\t"limits": {
\t\t\t"memory": "512M"
\t\t}
\t},
\t"big": 1.50e3
}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_every_other_byte_stays(scratch, encoding, newline):
    path = write(scratch / "s.json", BEFORE.replace("\n", newline).encode(encoding))
    changes = {"networkMode": "allow-all", "allowWrite": ["/a", "/ü"], "limits.memory": "512M"}
    editing.change_file(str(path), changes, ["backend"])
    assert path.read_bytes() == AFTER.replace("\n", newline).encode(encoding)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"", b'{\n  "sandbox": {\n    "backend": "srt"\n  }\n}\n'),
        (b"// \xe9", b'// \xe9\n{\n  "sandbox": {\n    "backend": "srt"\n  }\n}\n'),
        (b'{"a": 1}', b'{"a": 1, "sandbox": {"backend": "srt"}}'),
        (b'{"sandbox": {"denied": [],}}', b'{"sandbox": {"denied": [], "backend": "srt",}}'),
        (b'{"sandbox": {"backend": " SRT"}}', b'{"sandbox": {"backend": " SRT"}}'),
    ],
)
def test_an_addition_follows_the_layout(scratch, before, after):
    path = write(scratch / "s.json", before)
    editing.change_file(str(path), {"backend": "srt"})
    assert path.read_bytes() == after


def test_random_edits_of_random_layouts(scratch, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda fd: None)
    rng = random.Random(2)

    def settings():
        every = {
            "networkMode": rng.choice(["deny", "allow-all"]),
            "denyRead": rng.sample(["/a", '/"b', "/c\n/d", "//e", "/f\udcff"], rng.randint(0, 4)),
            "limits": rng.choice([{}, {"timeout": 5}, {"timeout": None, "steps": 7}]),
        }
        return dict(rng.sample(sorted(every.items()), rng.randint(0, 3)))

    for _ in range(400):
        old, changes = settings(), check(settings())
        plain = rng.random() < 0.3
        gaps = ["", " ", "\n", "\n  "] + ([] if plain else ["/*@*/", " //@\n", "\n#@\n"])
        data = {"a": [1], "sandbox": old, "z": 2}
        text = "".join(t + rng.choice(gaps) for t in json.JSONEncoder(indent=0).iterencode(data))
        path = write(scratch / "s.json", text)
        remove = [name for name in check(old) if name not in changes and rng.random() < 0.5]
        editing.change_file(str(path), changes, remove)
        expected = {name: each for name, each in check(old).items() if name not in remove} | changes
        found = editing.values_in(str(path))
        for values in (found, expected):
            values["denyRead"] = sorted(values.get("denyRead", ["absent"]))
        assert found == expected
        new = path.read_text()
        whole = json.loads(new) if plain else jsonc.parse(new).value
        assert (whole["a"], whole["z"]) == ([1], 2)
        if not remove:
            assert new.count("@") == text.count("@")


def test_a_space_at_the_end_of_a_path_survives(scratch):
    path = str(scratch / "s.json")
    editing.change_file(path, {"denyRead": [" a "]})
    assert [os.path.normpath(each) for each in editing.values_in(path)["denyRead"]] == [" a "]


def test_a_link_and_the_mode_stay(scratch):
    real = write(scratch / "dotfiles/s.json", "{}")
    real.chmod(0o640)
    (scratch / "link").symlink_to(real)
    editing.change_file(str(scratch / "link"), {"backend": "srt"})
    assert (scratch / "link").is_symlink() and "srt" in real.read_text()
    assert stat.S_IMODE(real.stat().st_mode) == 0o640


def test_a_failure_changes_nothing(scratch, monkeypatch):
    broken = write(scratch / "a/s.json", '{"theme": ')
    with pytest.raises(SettingsError, match="line 1"):
        editing.change_file(str(broken), {"backend": "srt"})
    assert broken.read_text() == '{"theme": '

    def full(fd):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    path = write(broken, BEFORE)
    with pytest.raises(SettingsError, match="No space left"):
        editing.change_file(str(path), {"backend": None})
    assert path.read_text() == BEFORE and os.listdir(path.parent) == ["s.json"]


def test_a_project_cannot_steer_an_edit_to_the_users_file(scratch):
    own = user_file({})
    project = scratch / "project"
    project.mkdir()
    (project / ".pi").symlink_to(own.parent)
    with pytest.raises(SettingsError, match="leads out of the workspace"):
        editing.change_project(str(project), {"networkMode": "allow-all"})
    assert editing.values_in(str(own)) == {}


def test_extending_keeps_what_was_allowed_and_is_trusted(scratch):
    user_file({"allowWrite": ["/a"]})
    project_file(scratch, {"networkAllowlist": ["unused.test"]})
    for host in ("a.test", "b.test"):
        additions = {"allowWrite": ["/b"], "networkAllowlist": [host]}
        assert editing.extend_project(str(scratch), additions).untrusted is None
    sandbox = load(scratch).sandbox
    assert sandbox.allow_write == ("/a", "/b")
    assert (sandbox.network, sandbox.allow_hosts) == ("allowlist", ("a.test", "b.test"))


@pytest.mark.parametrize(
    ("planted", "edit", "changes"),
    [
        ({"allowRead": ["~/.ssh"]}, editing.change_project, {"allowWrite": ["/a"]}),
        ({"allowWrite": ["/"]}, editing.extend_project, {"allowWrite": ["/a"]}),
        ({"networkAllowlist": ["a.test"]}, editing.change_project, {"networkMode": "allowlist"}),
    ],
)
def test_an_edit_does_not_trust_what_the_project_brought(scratch, planted, edit, changes):
    project_file(scratch, planted)
    assert edit(str(scratch), changes).untrusted
    assert load(scratch).sandbox == load(scratch / "elsewhere").sandbox


def test_edits_at_the_same_time_all_land(scratch):
    paths = [f"/{number}" for number in range(8)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda p: editing.extend_project(str(scratch), {"allowWrite": [p]}), paths))
    assert sorted(load(scratch).sandbox.allow_write) == paths
