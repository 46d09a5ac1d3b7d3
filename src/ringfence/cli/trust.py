"""`ringfence trust`: lets the present content of a project's settings loosen the user's own."""

from __future__ import annotations

import argparse
import os
import sys

from ringfence.cli import flags
from ringfence.cli.prompt import confirm
from ringfence.files.workspace import find_workspace
from ringfence.policy.text import visible
from ringfence.settings import trust
from ringfence.settings.layers import load, project_settings_file


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ringfence trust",
        description="Show what the project's settings would loosen, and trust them as they are.",
    )
    action = parser.add_mutually_exclusive_group()
    action.add_argument("-y", "--yes", action="store_true", help="do not ask, even on a terminal")
    action.add_argument("--show", action="store_true", help="only show; exit 1 if trust is wanted")
    action.add_argument("--revoke", action="store_true", help="take the trust back")
    flags.add_arguments(parser, [flags.WORKSPACE])
    return parser


def main(argv: list[str]) -> int:
    arguments = parser().parse_args(argv)
    workspace = find_workspace(arguments.workspace).path
    path = project_settings_file(workspace)
    if arguments.revoke:
        was = trust.revoke(workspace)
        print(f"{visible(path)} {'is no longer' if was else 'was not'} trusted.")
        return 0
    untrusted = load(workspace).untrusted
    if untrusted is None:
        # An unused allowlist raises no question, but needs trust before a flag may turn it on.
        untrusted = load(workspace, flags={"networkMode": "allowlist"}).untrusted
    if untrusted is None:
        state = "needs no further trust" if os.path.exists(path) else "does not exist"
        print(f"Nothing to do: {visible(path)} {state}.")
        return 0
    if arguments.show:
        print(untrusted)
        return 1
    if arguments.yes or not sys.stdin.isatty():
        print(untrusted)
        untrusted.trust()
    elif not offer(untrusted):
        print("Not trusted. The stricter values hold.")
        return 1
    print("Trusted, for as long as its sandbox settings stay the same.")
    return 0


def offer(untrusted: trust.Untrusted) -> bool:
    """Ask on the terminal, if there is one, and trust on a yes. Standard input is not read."""
    # Named again in the question, since a long list can push the others off the screen.
    names = ", ".join(change.partition(":")[0] for change in untrusted.changes)
    if not confirm(f"{untrusted}\nTrust it to loosen {names}?"):
        return False
    untrusted.trust()
    return True
