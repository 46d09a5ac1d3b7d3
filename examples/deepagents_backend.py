"""A deep agent whose shell and file tools are confined. Run it in a git repository."""

import tempfile

from deepagents import create_deep_agent
from deepagents.backends import CompositeBackend
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from ringfence import Session
from ringfence.hosts.deepagents import RingfenceSandbox


class Scripted(GenericFakeChatModel):
    """Stands in for your model."""

    def bind_tools(self, tools, **options):
        return self


def execute(command):
    call = {"name": "execute", "args": {"command": command}, "id": command}
    return AIMessage("", tool_calls=[call])


script = [execute("echo hi > note.txt; cat note.txt"), execute("touch .git/hooks/planted"), "Done"]

with Session() as session, tempfile.TemporaryDirectory(dir="/tmp") as artifacts:
    # deepagents sets long results aside in files. By default it tries /, which is refused.
    backend = CompositeBackend(RingfenceSandbox(session), {}, artifacts_root=artifacts)
    agent = create_deep_agent(Scripted(messages=iter(script)), backend=backend)
    for message in agent.invoke({"messages": "Leave a note"})["messages"]:
        print(message.content)
