"""A pydantic-ai agent whose workspace is confined. Run it in a git repository."""

import asyncio

from pydantic_ai import Agent, ModelResponse, RunContext, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from ringfence import AsyncSession
from ringfence.hosts.pydantic_ai import RingfenceWorkspaceBackend

# This stands in for your model.
script = [
    ToolCallPart("shell", {"command": "echo hi > note.txt; cat note.txt"}),
    ToolCallPart("shell", {"command": "touch .git/hooks/planted"}),
    TextPart("Done"),
]
agent = Agent(FunctionModel(lambda messages, info: ModelResponse([script.pop(0)])))


@agent.tool
async def shell(context: RunContext, command: str) -> str:
    """Run a shell command."""
    result = await context.workspace.run(command, shell=True, timeout=60)
    print(result.stdout + result.stderr)
    return result.stdout + result.stderr


async def main():
    async with AsyncSession() as session:
        result = await agent.run("Leave a note", workspace=RingfenceWorkspaceBackend(session))
        print(result.output)


asyncio.run(main())
