"""An OpenAI agent with a confined shell, and approvals. Run it in a git repository."""

import asyncio

from agents import Agent, RunConfig, Runner, ShellTool
from agents.testing import ScriptedModel, assistant_message

from ringfence import AsyncSession
from ringfence.hosts.openai_agents import RingfenceShellExecutor

# This stands in for your model.
action = {"commands": ["echo hi > note.txt; cat note.txt", "touch .git/hooks/planted"]}
call = {"type": "shell_call", "id": "1", "call_id": "1", "status": "completed", "action": action}
model = ScriptedModel([[call], [assistant_message("Done")]])
config = RunConfig(tracing_disabled=True)


async def main():
    async with AsyncSession() as session:
        shell = ShellTool(executor=RingfenceShellExecutor(session), needs_approval=True)
        agent = Agent("assistant", model=model, tools=[shell])
        result = await Runner.run(agent, "Leave a note", run_config=config)
        while result.interruptions:
            state = result.to_state()
            for question in result.interruptions:
                print("Approving", question.name)
                state.approve(question)  # it still runs in the sandbox
            result = await Runner.run(agent, state, run_config=config)
        for item in result.new_items:
            print(getattr(item, "output", ""))
        print(result.final_output)


asyncio.run(main())
