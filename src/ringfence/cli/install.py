"""`ringfence install pi`: sets up the extension that confines pi's tools."""

from __future__ import annotations

import argparse

from ringfence.hosts import pi
from ringfence.policy.text import visible


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ringfence install",
        description="Link the extension into pi's folder, and have it start this ringfence.",
    )
    parser.add_argument("host", choices=("pi",))
    parser.add_argument("--remove", action="store_true", help="take the extension out again")
    return parser


def main(argv: list[str]) -> int:
    arguments, link = parser().parse_args(argv), visible(str(pi.link_path()))
    if arguments.remove:
        print(f"Removed {link}" if pi.uninstall() else "The extension was not installed.")
        return 0
    pi.install()
    print(f"Linked {link} to {visible(str(pi.extension_folder()))}")
    print("Start pi, or type /reload in it. /sandbox shows and changes the policy.")
    return 0
