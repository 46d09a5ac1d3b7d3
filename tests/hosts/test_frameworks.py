"""Runs each framework's checks in a process of its own, since they are slow to import."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import python

CHECKS = Path(__file__).parent / "frameworks"
# The adapter's module, its extra, and the packages that its checks need.
ADAPTERS = [
    ("deepagents", "deepagents", ["deepagents", "langchain_tests", "pytest_asyncio"]),
    ("inspect_ai", "inspect", ["inspect_ai"]),
    ("pydantic_ai", "pydantic-ai", ["pydantic_ai"]),
    ("smolagents", "smolagents", ["smolagents"]),
    ("openai_agents", "openai-agents", ["agents"]),
]
each_adapter = pytest.mark.parametrize(
    ("module", "extra", "packages"), ADAPTERS, ids=[row[0] for row in ADAPTERS]
)


@each_adapter
@pytest.mark.timeout(400)
def test_the_adapter_passes_its_checks(module, extra, packages):
    for package in packages:
        if not importlib.util.find_spec(package):
            pytest.skip(f"needs {package}: run make integrations")
    plugins = ["no:cacheprovider", "pytest_timeout", "anyio.pytest_plugin"]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", CHECKS / f"check_{module}.py"]
    if "pytest_asyncio" in packages:
        plugins.append("pytest_asyncio.plugin")
    done = subprocess.run(
        [*command, *(f"-p{plugin}" for plugin in plugins)],
        env={**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    print(done.stdout, done.stderr)
    assert done.returncode == 0


@each_adapter
def test_a_missing_extra_names_the_install_command(module, extra, packages):
    code = f"""
        import sys, ringfence
        sys.modules[{packages[0]!r}] = None
        try:
            import ringfence.hosts.{module}
        except ImportError as error:
            print(isinstance(error, ringfence.RingfenceError), error)
    """
    said = subprocess.run(python(code), capture_output=True, text=True, check=True).stdout
    assert said.startswith("True") and f'pip install ".[{extra}]"' in said
