"""Writes settings files for tests."""

import json
from pathlib import Path


def write(path, content):
    """Write bytes or text as they are, and a dict as the `sandbox` part."""
    if isinstance(content, dict):
        content = json.dumps({"sandbox": content}, indent=2)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def user_file(content):
    return write(Path.home() / ".pi/agent/settings.json", content)


def project_file(workspace, content):
    return write(workspace / ".pi/settings.json", content)
