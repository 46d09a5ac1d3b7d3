"""A smolagents code agent on real, confined CPython. Run it in a git repository."""

from smolagents import ChatMessage, CodeAgent, Model, tool

from ringfence import Session
from ringfence.hosts.smolagents import RingfenceExecutor

script = [
    "total = 2 * price('tea'); print('hi', file=open('note.txt', 'w'), flush=True)",
    "open('.git/hooks/planted', 'w')",
    "final_answer(total)",
]


class Scripted(Model):
    """Stands in for your model."""

    def generate(self, messages, **options):
        return ChatMessage("assistant", f"<code>{script.pop(0)}</code>")


@tool
def price(item: str) -> int:
    """Look up a price. This runs in your own process.

    Args:
        item: What to look up.
    """
    return {"tea": 3}[item]


with Session() as session:
    agent = CodeAgent(
        [price],
        Scripted(),
        executor=RingfenceExecutor(session),
        additional_authorized_imports=["*"],  # tells the model that it may import anything
    )
    print("The answer is", agent.run("What do two teas cost?"))
