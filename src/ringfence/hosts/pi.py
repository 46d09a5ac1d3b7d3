"""Links the extension into pi's folder, and records which ringfence it is to start."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

from ringfence import UsageError
from ringfence.files.state import user_settings_file
from ringfence.policy.text import shell_word, visible
from ringfence.settings.storing import replace_file

RECORD_VERSION = 1


def extension_folder() -> Path:
    """The copy in the wheel, or the original in a checkout."""
    here = Path(__file__).resolve().parent
    for folder in (here / "pi_extension", here.parents[2] / "extensions" / "sandbox"):
        if _is_ours(folder):
            return folder
    raise UsageError("this copy of ringfence lacks the pi extension. Install ringfence again")


def link_path() -> Path:
    chosen = os.environ.get("PI_CODING_AGENT_DIR")
    folder = Path(chosen).expanduser() if chosen else Path(user_settings_file()).parent
    return folder.absolute() / "extensions" / "sandbox"


def record_path() -> Path:
    """Beside the user's settings, where no command may write."""
    return Path(user_settings_file()).with_name("ringfence.json")


def install() -> None:
    source, link = extension_folder(), link_path()
    _check_replaceable(link)
    # -E and -P keep PYTHONPATH and the current folder, and so the workspace, off the import path.
    record = {"version": RECORD_VERSION, "command": [sys.executable, "-E", "-P", "-m", "ringfence"]}
    for folder in (record_path().parent, link.parent):
        folder.mkdir(parents=True, exist_ok=True)
    replace_file(str(record_path()), f"{json.dumps(record, indent=2)}\n".encode(), 0o600)
    # By way of a rename: a pi that started while there was no link would run unconfined.
    fresh = link.with_name(f".sandbox-{os.getpid()}")
    fresh.unlink(missing_ok=True)
    fresh.symlink_to(source)
    fresh.replace(link)


def uninstall() -> bool:
    """Remove the link and the record, and say whether there was either."""
    _check_replaceable(link_path())
    present = [path for path in (link_path(), record_path()) if os.path.lexists(path)]
    for path in present:
        path.unlink()
    return bool(present)


def _is_ours(folder: Path) -> bool:
    return all((folder / name).is_file() for name in ("index.ts", "engine.ts", "locate.ts"))


def _check_replaceable(link: Path) -> None:
    if os.path.lexists(link) and not (link.is_symlink() and (_is_ours(link) or not link.exists())):
        raise UsageError(
            f"{visible(str(link))} is not a link to ringfence's extension, so it was left alone. "
            f"Move it out of that folder first: mv {shell_word(str(link))} ~/sandbox.old"
        )
