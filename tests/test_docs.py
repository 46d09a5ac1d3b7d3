"""Runs the examples in the README and the manual, each page in a scratch repository."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def run(argv, folder):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(argv, cwd=folder, text=True, start_new_session=True, **streams)


def steps(transcript):
    """Each command with the output that it should give. A command may go on in `> ` lines."""
    for step in re.split(r"^\$ ", transcript, flags=re.MULTILINE)[1:]:
        command, expected = re.fullmatch(r"((?:.*\\\n)*.*\n(?:> .*\n)*)((?s:.*))", step).groups()
        yield command.replace("\n> ", "\n"), expected


def fits(output, expected):
    """`...` stands for any text, and /home/ada for any folder."""
    parts = re.split(r"\s*\.\.\.\s*|/home/ada(?:/project)?", expected.strip())
    return re.fullmatch(".*".join(map(re.escape, parts)), output.strip(), re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_examples(page, workspace, scratch):
    for language, text in BLOCK.findall(page.read_text()):
        if language == "python":
            (script := scratch / "example.py").write_text(text)
            done = run([sys.executable, script], workspace)
            if missing := re.search(r"ModuleNotFoundError: No module named '(\w+)'", done.stdout):
                pytest.skip(f"needs the package {missing[1]}")
            assert done.returncode == 0, f"{text}\n{done.stdout}"
            continue
        for command, expected in steps(text):
            output = run(["bash", "-c", command], workspace).stdout
            assert fits(output, expected), f"$ {command}{output}\nshould be\n{expected}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


@pytest.mark.kernel
def test_the_demo():
    done = run([sys.executable, "examples/demo.py"], ROOT)
    assert done.returncode == 0, done.stdout
    assert "hello" in done.stdout and ".bashrc blocked" in done.stdout
