"""The methods of the protocol that show and change the settings. Each returns the new state."""

from __future__ import annotations

import hashlib
import json
import os
from typing import Any

import ringfence
from ringfence import Session, SettingsError
from ringfence.hosts import briefing
from ringfence.hosts.serve.wire import Data
from ringfence.policy.text import visible
from ringfence.settings.keys import KEYS, check, nested
from ringfence.settings.trust import Untrusted


def state(session: Session) -> Data:
    engine, settings = session._engine, session._engine.settings()
    untrusted = settings.untrusted
    return {
        "workspace": session.workspace,
        "settings": nested(briefing.values_in_force(session)),
        "sources": nested(settings.sources),
        "choices": {name: list(key.choices) for name, key in KEYS.items() if key.choices},
        "summary": briefing.summary(session),
        "notices": [*engine.workspace.notices, *settings.notices, *_exposure(session)],
        "untrusted": untrusted and {"text": str(untrusted), "token": _token(untrusted)},
    }


def override(session: Session, settings: Data) -> Data:
    values, now = check(settings), session._engine.settings()
    changes: dict[str, Any] = {}
    for name, value in values.items():
        key = KEYS[name]
        adds = key.is_list or name == "denied"  # such a flag adds to the override
        if now.sources[name] == "flag" and not adds and value != now.values[name]:
            raise SettingsError(
                f"{name} was set by a flag of `ringfence serve`, and flags beat session overrides. "
                "Start it without that flag"
            )
        (changes.setdefault("limits", {}) if key.is_limit else changes)[key.field] = value
    session.override(**changes)
    return state(session)


def trust(session: Session, token: str) -> Data:
    untrusted = session._engine.settings().untrusted
    if untrusted and token != _token(untrusted):
        raise SettingsError("the project's settings have changed since they were shown. Look again")
    if untrusted:
        untrusted.trust()
    return state(session)


def _token(untrusted: Untrusted) -> str:
    """Ties a user's consent to the values that the user saw."""
    return hashlib.sha256(json.dumps(nested(untrusted.values), sort_keys=True).encode()).hexdigest()


def _exposure(session: Session) -> list[str]:
    code, sandbox = os.path.dirname(os.path.realpath(ringfence.__file__)), session.sandbox
    rules = session._engine.runner.surveyor.rules(sandbox)
    if sandbox.filesystem == "danger-full-access" or not rules.can_write(code):
        return []
    return [
        f"commands can change ringfence's own code in {visible(code)}, which runs outside the "
        "sandbox. Install it elsewhere, as `uv tool install` and `pipx install` do"
    ]
