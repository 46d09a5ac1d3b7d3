"""Talking to a provider over HTTP."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ringfence.policy.caps import Caps
from ringfence.policy.text import visible
from ringfence.script.runtime.effects.http import Exchange, TransportFailed
from ringfence.script.runtime.errors import GuestError
from ringfence.script.runtime.state import Runtime
from ringfence.script.sema.llm import wire
from ringfence.script.sema.llm.providers import Provider
from ringfence.script.sema.llm.values import llm_error

RETRIES = 3
SECONDS_BETWEEN_TRIES = 5.0
LONGEST_RETRY_AFTER = 60.0
SECONDS_PER_REQUEST = 600.0
_LONGEST_SHOWN = 2000
_BYTES_PER_JSON_BYTE = 8


def protocol_of(provider: Provider) -> wire.OpenAI | wire.Anthropic:
    return wire.Anthropic() if provider.name == "anthropic" else wire.OpenAI()


class Post:
    """One request, which is under way as soon as it is made. Close it when done.

    It follows no redirect, so a key goes nowhere but to the provider's address.
    """

    def __init__(
        self, rt: Runtime, name: str, provider: Provider, url: str, body: wire.Json
    ) -> None:
        rt.require(Caps.LLM | Caps.NETWORK if provider.is_scripts_address else Caps.LLM, name)
        if not (provider.key.isascii() and provider.key.isprintable()):
            raise llm_error(f"the API key for {provider.name} holds a character that no key can")
        self._rt, self._provider = rt, provider
        headers = {
            "content-type": "application/json",
            **protocol_of(provider).headers(provider.key),
        }
        content = json.dumps(body).encode()
        self._start: Callable[[], Exchange] = lambda: Exchange(
            rt, name, "POST", url, headers, content, SECONDS_PER_REQUEST, redirects=0
        )
        self._exchange = self._start()

    def close(self) -> None:
        self._exchange.close()

    def data(self) -> Any:
        """The reply as JSON data. Call it inside `reported`."""
        self._await_success()
        content = self._exchange.content()
        self._rt.charge(0, _BYTES_PER_JSON_BYTE * len(content))
        return json.loads(content)

    def events(self) -> Iterator[str]:
        """The reply as server-sent events. Use it inside `reported`."""
        self._await_success()
        return wire.events_in(self._exchange.chunks())

    def _await_success(self) -> None:
        for retries in range(RETRIES + 1):
            head = self._exchange.head()
            if head.is_success:
                return
            if head.status_code != 429:
                problem = wire.error_text(self._exchange.content().decode(errors="replace"))
                raise self._failure(f"API error: {head.status_code} - {problem}")
            self._exchange.close()
            if retries < RETRIES:
                self._rt.sleep(_delay(head.headers.get("retry-after", "")))
                self._exchange = self._start()
        raise llm_error(f"rate limited after {RETRIES} retries")

    @contextmanager
    def reported(self) -> Iterator[None]:
        """Turn a broken connection or a reply of the wrong shape into an error for the script."""
        try:
            yield
        except TransportFailed as error:
            raise self._failure(f"HTTP error: {error}") from None
        except wire.StreamFailed as error:
            raise self._failure(f"API error: 200 - {error}") from None
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
            raise self._failure(
                f"Parse error: unexpected reply from the provider: {error}"
            ) from None

    def _failure(self, message: str) -> GuestError:
        if self._provider.is_hosts_key:  # servers quote a key that they reject
            message = message.replace(self._provider.key, "[key]")
        return llm_error(visible(message[:_LONGEST_SHOWN]))


def _delay(retry_after: str) -> float:
    try:
        seconds = float(retry_after)
    except ValueError:
        return SECONDS_BETWEEN_TRIES
    return min(seconds, LONGEST_RETRY_AFTER) if seconds >= 0 else SECONDS_BETWEEN_TRIES
