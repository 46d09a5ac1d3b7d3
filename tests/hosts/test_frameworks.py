"""Runs each framework's checks in a process of its own, since they are slow to import."""

import ast
import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import ringfence.hosts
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
# The fewest checks of each framework's own suite that must pass.
CONFORMANCE = {"deepagents": 78, "inspect_ai": 44, "pydantic_ai": 44}
NOT_FOR_ROOT = "permission_denied or without_permissions or read_file_not_allowed"


def run_checks(module, packages, folder, *options):
    """The names of the checks that passed, and of those that were skipped or expected to fail."""
    for package in packages:
        if not importlib.util.find_spec(package):
            pytest.skip(f"needs {package}: run make integrations")
    plugins = ["no:cacheprovider", "pytest_timeout", "anyio.pytest_plugin"]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", CHECKS / f"check_{module}.py"]
    if "pytest_asyncio" in packages:
        plugins.append("pytest_asyncio.plugin")
    done = subprocess.run(
        [*command, f"--junitxml={folder}/report", *options, *(f"-p{each}" for each in plugins)],
        env={**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    passed, left_out = [], []
    for case in ElementTree.parse(folder / "report").iter("testcase"):
        name = f"{case.get('classname')}.{case.get('name')}"
        (passed if case.find("skipped") is None else left_out).append(name)
    return passed, left_out


@each_adapter
@pytest.mark.timeout(400)
def test_the_adapter_passes_its_checks(module, extra, packages, scratch):
    passed, left_out = run_checks(module, packages, scratch)
    assert sum("conformance" in name.lower() for name in passed) >= CONFORMANCE.get(module, 0)
    manual = (CHECKS.parents[2] / "docs/frameworks.md").read_text()
    for name in left_out:
        assert f"`{re.findall(r'test_[a-z_]+', name)[-1]}`" in manual, "give the reason there"


@pytest.mark.kernel
@pytest.mark.skipif(os.geteuid() == 0, reason="they run again as an ordinary user")
@pytest.mark.parametrize(("module", "extra", "packages"), ADAPTERS[:3], ids=list(CONFORMANCE))
def test_the_checks_that_root_cannot_pass(module, extra, packages, scratch):
    passed, left_out = run_checks(module, packages, scratch, "-k", NOT_FOR_ROOT)
    assert passed and not left_out


@each_adapter
def test_the_adapter_keeps_to_the_public_api(module, extra, packages):
    source = Path(ringfence.hosts.__file__).with_name(f"{module}.py").read_text()
    nodes = list(ast.walk(ast.parse(source)))
    imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert not [name for name in imported if re.match(r"ringfence\.(?!hosts\.)", name)]
    own = {node.name for node in nodes if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef))}
    for node in nodes:
        if isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr):
            assert ast.unparse(node.value) == "self" or node.attr in own, ast.unparse(node)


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
