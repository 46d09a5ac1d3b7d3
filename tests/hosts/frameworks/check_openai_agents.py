"""The OpenAI Agents shell: the example, both kinds of approval, and the limits of a call."""

import os

import pytest
from agents import Agent, Runner, ShellTool
from agents.testing import ScriptedModel, assistant_message

from ringfence import Answer, AsyncSession, Sandbox
from ringfence.hosts.openai_agents import RingfenceShellExecutor

pytestmark = pytest.mark.anyio


def scripted_agent(session, action, **approvals):
    call = {"type": "shell_call", "id": "1", "call_id": "1", "status": "completed"}
    model = ScriptedModel([[{**call, "action": action}], [assistant_message("Done")]])
    shell = ShellTool(executor=RingfenceShellExecutor(session), **approvals)
    return Agent("assistant", model=model, tools=[shell])


async def shown_to_the_model(session, action, **approvals):
    await Runner.run(agent := scripted_agent(session, action, **approvals), "Go")
    return agent.model.last_call.input[-1]["output"]


def test_the_example(run_example):
    printed = run_example("openai_agents_shell.py")
    assert printed.startswith("Approving shell\n") and printed.endswith("Done\n")


async def test_each_command_has_its_own_outcome(async_session):
    outputs = await shown_to_the_model(async_session, {"commands": ["echo a; exit 3", "echo b"]})
    assert [(each["stdout"], each["outcome"]["exit_code"]) for each in outputs] == [
        ("a\n", 3),
        ("b\n", 0),
    ]


@pytest.mark.parametrize("approve", [False, True])
async def test_the_sdks_approval_decides_whether_it_runs_and_never_lifts_the_sandbox(
    async_session, workspace, outside, approve
):
    await shown_to_the_model(
        async_session,
        {"commands": [f"touch inside {outside}/file"]},
        needs_approval=True,
        on_approval=lambda context, item: {"approve": approve},
    )
    assert (workspace / "inside").exists() == approve
    assert not os.listdir(outside)


@pytest.mark.parametrize("answer", [Answer.DENY, Answer.ALLOW])
async def test_the_sessions_approver_can_grant_what_was_blocked(workspace, outside, answer):
    async def approver(request):
        return answer

    async with AsyncSession(workspace, Sandbox(), "on-failure", approver) as session:
        await shown_to_the_model(session, {"commands": [f"touch {outside}/file"]})
    assert (outside / "file").exists() == (answer is Answer.ALLOW)


@pytest.mark.parametrize("approve", [False, True])
async def test_a_run_pauses_for_approval_and_resumes(async_session, workspace, approve):
    agent = scripted_agent(async_session, {"commands": ["touch made"]}, needs_approval=True)
    paused = await Runner.run(agent, "Go")
    assert not (workspace / "made").exists()
    state = paused.to_state()
    (state.approve if approve else state.reject)(*paused.interruptions)
    assert (await Runner.run(agent, state)).final_output == "Done"
    assert (workspace / "made").exists() == approve


async def test_a_command_that_cannot_run_loses_no_other_output(async_session):
    outputs = await shown_to_the_model(async_session, {"commands": ["echo a", "\0", "echo b"]})
    assert [each["outcome"]["exit_code"] for each in outputs] == [0, 125, 0]
    assert outputs[0]["stdout"] == "a\n" and "NUL" in outputs[1]["stdout"]


async def test_a_timeout_ends_the_call(async_session, workspace):
    action = {"commands": ["sleep 60", "touch later"], "timeout_ms": 100}
    [output] = await shown_to_the_model(async_session, action)
    assert output["outcome"]["type"] == "timeout" and not (workspace / "later").exists()


async def test_long_output_does_not_push_out_the_sandboxs_lines(async_session, outside):
    line = f"seq 10000; touch {outside}/file"
    action = {"commands": [line, line], "max_output_length": 4096}
    texts = [each["stdout"] for each in await shown_to_the_model(async_session, action)]
    assert sum(map(len, texts)) <= 4096
    assert [text.startswith("1\n") and "[sandbox] write to" in text for text in texts] == [True] * 2
