"""What the checks of the frameworks share. test_frameworks.py runs them, or name one to pytest."""

import os
import runpy
from pathlib import Path

import pytest

from ringfence import AsyncSession, Sandbox

# Before any framework is imported: no tracing, telemetry or version check.
os.environ.update(
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_OFFLINE="1",
    LANGCHAIN_TRACING_V2="false",
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    OTEL_SDK_DISABLED="true",
    PYDANTIC_AI_NO_BANNER="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
)
os.environ.pop("INSPECT_TELEMETRY", None)


def pytest_configure(config):
    for name in ("benchmark", "vcr"):
        config.addinivalue_line("markers", f"{name}: used by other suites of langchain-tests")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def async_session(anyio_backend, workspace):
    async with AsyncSession(workspace, Sandbox(), approval="never") as session:
        yield session


@pytest.fixture
def examples():
    return Path(__file__).parents[3] / "examples"


@pytest.fixture
def run_example(examples, workspace, monkeypatch, capsys):
    """Runs an example, which must write its note and be refused its hook. Gives what it printed."""

    def run(name):
        monkeypatch.chdir(workspace)
        monkeypatch.setenv("COLUMNS", "400")
        runpy.run_path(str(examples / name))
        printed = capsys.readouterr().out
        assert (workspace / "note.txt").read_text() == "hi\n"
        assert not (workspace / ".git/hooks/planted").exists()
        assert "[sandbox] write to" in printed
        return printed

    return run


@pytest.fixture
def secret(home):
    """A file that the default policy hides."""
    (home / ".ssh").mkdir()
    (home / ".ssh/id").write_text("hush")
    return home / ".ssh/id"
