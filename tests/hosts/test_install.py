"""`ringfence install pi`, from a checkout and from the wheel."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support import ringfence

ROOT = Path(__file__).resolve().parents[2]
SOURCE = ROOT / "extensions/sandbox"


@pytest.fixture
def link(home, monkeypatch):
    monkeypatch.delenv("PI_CODING_AGENT_DIR", raising=False)
    return home / ".pi/agent/extensions/sandbox"


def test_install_again_and_remove(link, home, workspace):
    link.parent.mkdir(parents=True)
    link.symlink_to(home / "an-environment-that-is-gone")
    for _ in range(2):
        assert ringfence("install", "pi").returncode == 0
        assert os.listdir(link.parent) == ["sandbox"] and (link / "index.ts").is_file()

    (workspace / "ringfence.py").write_text("print('planted')")
    command = json.loads((home / ".pi/agent/ringfence.json").read_text())["command"]
    variables = {**os.environ, "PYTHONPATH": "."}
    shown = subprocess.check_output([*command, "--version"], cwd=workspace, env=variables)
    assert shown.startswith(b"ringfence ")

    assert "Removed" in ringfence("install", "pi", "--remove").stdout
    assert [path.name for path in (home / ".pi/agent").rglob("*")] == ["extensions"]


@pytest.mark.parametrize("flags", [[], ["--remove"]])
def test_another_extension_of_that_name_is_left_alone(link, flags):
    link.mkdir(parents=True)
    (link / "index.ts").write_text("theirs")
    done = ringfence("install", "pi", *flags)
    assert done.returncode == 125 and "left alone" in done.stderr
    assert (link / "index.ts").read_text() == "theirs"


def test_pi_can_be_told_of_another_folder(link, outside, monkeypatch):
    monkeypatch.setenv("PI_CODING_AGENT_DIR", str(outside))
    assert ringfence("install", "pi").returncode == 0
    assert (outside / "extensions/sandbox/index.ts").is_file() and not link.exists()


def test_the_wheel_holds_the_extension(link, scratch):
    pytest.importorskip("hatchling")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", scratch]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(scratch.glob("*.whl"))) as wheel:
        wheel.extractall(site := scratch / "site")
    subprocess.run([sys.executable, "-m", "ringfence", "install", "pi"], cwd=site, check=True)
    assert link.resolve().is_relative_to(site)
    assert sorted(os.listdir(link)) == sorted(os.listdir(SOURCE))


def test_this_repository_has_no_project_extensions():
    assert not (ROOT / ".pi/extensions").exists()
