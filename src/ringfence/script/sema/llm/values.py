"""Messages, prompts, conversations, tools and agents. None of them ever changes."""

from __future__ import annotations

from typing import Any, TypeVar

from ringfence.script.runtime.errors import GuestError
from ringfence.script.sema.errors import type_error
from ringfence.script.sema.natives.arguments import keyword_name
from ringfence.script.sema.values import Opaque

ROLES = ("system", "user", "assistant", "tool")
_SHOWN = 40

Kind = TypeVar("Kind", bound=Opaque)


class Message(Opaque):
    __slots__ = ("role", "text")
    type_name = "message"

    def __init__(self, role: str, text: str) -> None:
        self.role = role
        self.text = text

    def describe(self) -> str:
        return f'<message {self.role} "{self.text[:_SHOWN]}{"..." * (len(self.text) > _SHOWN)}">'


class Prompt(Opaque):
    __slots__ = ("messages",)
    type_name = "prompt"

    def __init__(self, messages: tuple[Message, ...]) -> None:
        self.messages = messages

    def describe(self) -> str:
        return f"<prompt {len(self.messages)} messages>"


class Conversation(Opaque):
    __slots__ = ("messages", "metadata", "model")
    type_name = "conversation"

    def __init__(self, messages: tuple[Message, ...], model: str, metadata: dict[str, str]) -> None:
        self.messages = messages
        self.model = model
        self.metadata = metadata

    def describe(self) -> str:
        return f"<conversation {len(self.messages)} messages>"

    def extended(self, *messages: Message) -> Conversation:
        return Conversation(self.messages + messages, self.model, self.metadata)


class Tool(Opaque):
    __slots__ = ("description", "handler", "name", "parameters")
    type_name = "tool"

    def __init__(self, name: str, description: str, parameters: Any, handler: Any) -> None:
        self.name = name
        self.description = description
        self.parameters = parameters
        self.handler = handler

    def describe(self) -> str:
        return f"<tool {self.name}>"

    def parts(self) -> tuple[Any, ...]:
        return self.parameters, self.handler

    def with_parts(self, parts: tuple[Any, ...]) -> Tool:
        return Tool(self.name, self.description, *parts)


class Agent(Opaque):
    __slots__ = ("max_turns", "model", "name", "system", "tools")
    type_name = "agent"

    def __init__(
        self, name: str, system: str, tools: tuple[Any, ...], max_turns: int, model: str
    ) -> None:
        self.name = name
        self.system = system
        self.tools = tools
        self.max_turns = max_turns
        self.model = model

    def describe(self) -> str:
        return f"<agent {self.name}>"

    def parts(self) -> tuple[Any, ...]:
        return self.tools

    def with_parts(self, parts: tuple[Any, ...]) -> Agent:
        return Agent(self.name, self.system, tuple(parts), self.max_turns, self.model)


def expect(kind: type[Kind], value: Any) -> Kind:
    """`value`, which must be of this kind."""
    if not isinstance(value, kind):
        raise type_error(kind.type_name, value)
    return value


def role_named(name: str, role: Any) -> str:
    """The name of the keyword `role`, for the function `name`."""
    if (named := keyword_name(role)) not in ROLES:
        raise GuestError(f"{name}: unknown role '{named}'")
    return named


def llm_error(message: str) -> GuestError:
    return GuestError(message, "llm")
