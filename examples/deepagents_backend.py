"""A deep agent whose shell and file tools are confined. Run it in a git repository."""

from deepagents import create_deep_agent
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

with Session() as session:
    agent = create_deep_agent(Scripted(messages=iter(script)), backend=RingfenceSandbox(session))
    for message in agent.invoke({"messages": "Leave a note"})["messages"]:
        print(message.content)
