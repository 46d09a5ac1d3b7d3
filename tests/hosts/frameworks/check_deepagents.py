"""The deepagents back end: LangChain's conformance suite, the example, and the policy."""

import asyncio
import inspect
import os
import tempfile

import pytest
from deepagents import create_deep_agent
from deepagents.backends import CompositeBackend
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_tests.integration_tests import sandboxes

from ringfence import Answer, AsyncSession, Caps, Limits, Sandbox, Session, UsageError
from ringfence.hosts.deepagents import RingfenceSandbox
from tests.support import eventually, is_held, need

RELATIVE = "the suite wants relative paths, and deepagents gives absolute ones"
EXPECTED_FAILURES = {
    "test_glob": RELATIVE,
    "test_glob_basic_pattern": RELATIVE,
    "test_glob_hidden_files_explicitly": RELATIVE,
    "test_glob_with_character_class": RELATIVE,
    "test_glob_with_directories": RELATIVE,
    "test_glob_with_question_mark": RELATIVE,
    "test_write_existing_file_fails": "deepagents' write replaces a file",
}
if os.geteuid() == 0:
    EXPECTED_FAILURES["test_download_error_permission_denied"] = "mode bits do not bind root"

for _, check in inspect.getmembers(sandboxes.SandboxIntegrationTests, inspect.iscoroutinefunction):
    pytest.mark.asyncio(check)


@pytest.mark.filterwarnings("ignore:Class-scoped fixture")
class TestConformance(sandboxes.SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    def sandbox(self):
        with (
            tempfile.TemporaryDirectory(prefix="ringfence-test-", dir="/var/tmp") as folder,
            Session(folder, Sandbox(), approval="never") as session,
        ):
            type(self).folder = session.workspace
            yield RingfenceSandbox(session)

    @property
    def sandbox_root_dir(self):
        return self.folder

    @pytest.fixture(autouse=True)
    def _prepare(self, request, sandbox, sandbox_test_root):
        os.makedirs(sandbox_test_root)
        if reason := EXPECTED_FAILURES.get(request.node.name):
            request.applymarker(pytest.mark.xfail(reason=reason, strict=True))


@pytest.fixture
def backend(session):
    return RingfenceSandbox(session)


def test_the_example(run_example):
    assert run_example("deepagents_backend.py").endswith("Done\n")


def test_each_way_to_change_a_file_obeys_the_policy(open_session, outside):
    file = outside / "file"
    for policy, allowed in (({}, False), ({"allow_write": [outside]}, True)):
        backend = RingfenceSandbox(open_session(**policy))
        file.write_text("old")
        errors = [
            backend.edit(str(file), "old", "new").error,
            backend.write(str(file), "new").error,
            backend.upload_files([(str(file), b"new")])[0].error,
            backend.execute(f"echo new > {file}").output or None,
            backend.delete(str(file)).error,
        ]
        if allowed:
            assert errors == [None] * 5 and not file.exists()
        else:
            assert all("--allow-write" in error for error in errors), errors
            assert file.read_text() == "old"


def test_each_way_to_read_obeys_the_policy(backend, open_session, secret):
    assert "--allow-read" in backend.read(str(secret)).error
    assert "--allow-read" in backend.download_files([str(secret)])[0].error
    folder = str(secret.parent)
    for result in (backend.grep("hush", folder), backend.ls(folder), backend.glob("*", folder)):
        assert "--allow-read" in result.error
    allowed = RingfenceSandbox(open_session(allow_read=[secret.parent]))
    assert allowed.read(str(secret)).file_data["content"] == "hush"
    assert allowed.download_files([str(secret)])[0].content == b"hush"
    assert allowed.grep("hush", str(secret.parent)).matches


def test_files_are_read_as_they_are_whatever_the_workspace_holds(backend, workspace):
    (workspace / "json.py").write_text("raise SystemExit(1)")
    (workspace / "log").write_text("SANDBOX_DIAGNOSTIC={}")
    assert backend.read(f"{workspace}/log").file_data["content"] == "SANDBOX_DIAGNOSTIC={}"
    assert [match["path"] for match in backend.glob("*.py").matches] == [f"{workspace}/json.py"]
    assert backend.execute("cat log").output.startswith("(command output)")


def test_a_refused_script_is_an_error_and_not_an_empty_answer(open_session, workspace):
    backend, folder = RingfenceSandbox(open_session(denied=Caps.SHELL)), str(workspace)
    for result in (backend.ls(folder), backend.glob("*"), backend.grep("hello")):
        assert "shell" in result.error
    assert backend.execute("true").exit_code == 125


def test_a_script_that_gave_no_whole_answer_is_an_error(open_session, workspace, monkeypatch):
    (workspace / "long").write_text("hello\n" * 200)
    assert len(RingfenceSandbox(open_session()).grep("hello").matches) == 201
    short = RingfenceSandbox(open_session(limits=Limits(output=1000)))
    assert "limits.output" in short.grep("hello").error
    with Session(workspace, Sandbox(), "unless-trusted") as session:
        assert "no approver" in RingfenceSandbox(session).delete(f"{workspace}/long").error
    monkeypatch.setenv("PATH", "/nonexistent")
    assert "python3" in RingfenceSandbox(open_session()).ls(str(workspace)).error


def test_only_an_ambiguous_edit_is_told_to_replace_all(backend):
    assert "replace_all" in backend.edit("README", "l", "L").error
    assert "replace_all" not in backend.edit("README", "absent", "L").error


def test_an_agent_can_read_a_long_result_that_was_set_aside(backend, in_tmp):
    class Scripted(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

    def script():
        call = {"name": "execute", "args": {"command": "seq 50000"}, "id": "1"}
        yield AIMessage("", tool_calls=[call])
        [file] = (in_tmp / "large_tool_results").iterdir()
        part = {"file_path": str(file), "offset": 30000, "limit": 2}
        yield AIMessage("", tool_calls=[{"name": "read_file", "args": part, "id": "2"}])
        yield "Done"

    both = CompositeBackend(backend, {}, artifacts_root=str(in_tmp))
    agent = create_deep_agent(Scripted(messages=script()), backend=both)
    *_, long, _, part, _ = agent.invoke({"messages": "Count"})["messages"]
    assert len(long.content) < 10_000 and "30002" in part.content


def test_an_approver_can_allow_a_write(workspace, outside):
    with Session(workspace, Sandbox(), "on-failure", lambda request: Answer.ALLOW) as session:
        assert RingfenceSandbox(session).write(f"{outside}/file", "text").error is None
    assert (outside / "file").read_text() == "text"


def test_a_command_has_a_timeout_by_default(session):
    assert RingfenceSandbox(session, timeout=0.1).execute("sleep 60").exit_code == 124


@pytest.mark.asyncio
async def test_cancelling_ends_the_command(backend, workspace):
    need("flock")
    lock = workspace / "lock"
    lock.touch()
    task = asyncio.create_task(backend.aexecute("flock lock sleep 60"))
    await asyncio.to_thread(eventually, lambda: is_held(lock))
    task.cancel()
    await asyncio.to_thread(eventually, lambda: not is_held(lock))


def test_the_wrong_kind_of_session_is_named(workspace):
    with pytest.raises(UsageError, match="takes ringfence's Session, not AsyncSession"):
        RingfenceSandbox(AsyncSession(workspace))
