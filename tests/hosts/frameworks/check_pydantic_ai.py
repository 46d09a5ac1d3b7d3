"""The pydantic-ai workspace: its conformance suite, the example, and the policy."""

import asyncio
import os
import shutil

import anyio
import pytest
from pydantic_ai.workspaces import Workspace, WorkspaceError, WorkspaceOutputLimitError, conformance

from ringfence import AsyncSession, Limits, Sandbox
from ringfence.hosts.pydantic_ai import RingfenceWorkspaceBackend
from tests.support import eventually, is_held, need

pytestmark = pytest.mark.anyio

# Each would wait a minute and fail. The tests below show what happens instead.
DENIED = {
    "test_cancellation_stops_foreground_work": "a command cannot see another's processes",
    "test_a_backend_attached_by_ref_reaches_a_detached_process": "no process outlives its command",
}


@pytest.fixture
async def open_backend(workspace):
    sessions = []

    def opener(folder=workspace, **policy):
        sessions.append(AsyncSession(folder, Sandbox(**policy), approval="never"))
        return RingfenceWorkspaceBackend(sessions[-1])

    yield opener
    for each in sessions:
        await each.close()


class TestConformance(conformance.WorkspaceBackendSuite):
    @pytest.fixture
    def backend(self, open_backend):
        return open_backend()

    @pytest.fixture
    def attach_backend(self, open_backend, workspace, outside):
        # Opened beforehand, since a session refuses a folder that is already gone.
        others = {str(folder): open_backend(folder) for folder in (workspace, outside)}
        return lambda ref: others[ref.id]

    @pytest.fixture
    def destructive_backend(self, open_backend, outside):
        return lambda: open_backend(outside)

    @pytest.fixture
    def destroy_environment(self, outside):
        async def destroy(backend):
            shutil.rmtree(outside)

        return destroy

    @pytest.fixture(autouse=True)
    def _prepare(self, request, monkeypatch):
        if reason := DENIED.get(request.node.originalname):
            pytest.skip(reason)
        if request.node.originalname.startswith("test_background_child"):
            # After its assertions it waits 30 s for a child that ended with its command.
            wait = anyio.move_on_after
            monkeypatch.setattr(
                anyio, "move_on_after", lambda s, shield=False: wait(1 if s == 30 else s, shield)
            )


def test_the_example(run_example):
    assert run_example("pydantic_ai_workspace.py").endswith("Done\n")


async def test_cancelling_ends_the_command_and_what_it_detached(open_backend, workspace):
    need("flock", "setsid")
    lock = workspace / "lock"
    lock.touch()
    async with anyio.create_task_group() as group:
        group.start_soon(open_backend().run, ["sh", "-c", "setsid flock lock sleep 60 & sleep 60"])
        await asyncio.to_thread(eventually, lambda: is_held(lock))
        group.cancel_scope.cancel()
    await asyncio.to_thread(eventually, lambda: not is_held(lock))


async def test_each_way_to_change_a_file_obeys_the_policy(open_backend, outside):
    (outside / "old").touch()
    actions = [
        lambda files: files.write_text(f"{outside}/written", "text"),
        lambda files: files.make_dir(f"{outside}/folder"),
        lambda files: files.copy("README", f"{outside}/copied"),
        lambda files: files.move("README", f"{outside}/moved"),
        lambda files: files.remove(f"{outside}/old"),
    ]
    plain, allowed = Workspace(open_backend()), Workspace(open_backend(allow_write=[outside]))
    for act in actions:
        with pytest.raises((OSError, WorkspaceError), match="--allow-write"):
            await act(plain)
    assert os.listdir(outside) == ["old"]
    for act in actions:
        await act(allowed)
    assert sorted(os.listdir(outside)) == ["copied", "folder", "moved", "written"]


async def test_a_refused_move_is_a_permission_error(open_backend, outside):
    with pytest.raises(PermissionError, match="--allow-write"):
        await Workspace(open_backend()).move("README", f"{outside}/moved")


async def test_a_refusal_is_explained_in_another_folder(open_backend, outside):
    result = await Workspace(open_backend()).run(["touch", "file"], cwd=str(outside))
    assert f"[sandbox] write to {outside}/file" in result.stderr


async def test_the_sandboxs_lines_follow_stderr_which_is_unchanged(open_backend):
    result = await open_backend().run("printf '[sandbox] a' | tee /dev/stderr; false", shell=True)
    assert (result.stdout, result.stderr) == ("[sandbox] a", "[sandbox] a")


async def test_a_hidden_file_is_a_permission_error(open_backend, secret):
    with pytest.raises(PermissionError, match="--allow-read"):
        await open_backend().read_bytes(str(secret))
    assert await open_backend(allow_read=[secret]).read_bytes(str(secret)) == b"hush"


async def test_moving_and_copying_keep_the_mode(open_backend, workspace):
    (workspace / "README").chmod(0o751)
    files = Workspace(open_backend())
    await files.copy("README", "a b/$copy")
    await files.move("a b/$copy", "-moved")
    assert (workspace / "-moved").stat().st_mode & 0o777 == 0o751


async def test_output_is_whole_or_an_error(open_backend):
    with pytest.raises(WorkspaceOutputLimitError):
        await open_backend(limits=Limits(output=100)).run(["seq", "1000"])


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), float("inf")])
async def test_a_bad_timeout_is_a_value_error(open_backend, timeout):
    with pytest.raises(ValueError, match="timeout"):
        await open_backend().run(["true"], timeout=timeout)
