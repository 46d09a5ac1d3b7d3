"""`ringfence mcp`: the tools for an MCP client, on standard input and output."""

from __future__ import annotations

import argparse

from ringfence.cli import flags
from ringfence.policy.errors import UsageError


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ringfence mcp",
        description="Serve bash, read, write, edit, background commands and Python to an MCP "
        "client, on standard input and output. Approvals are asked through the client.",
    )
    flags.add_arguments(parser)
    return parser


def main(argv: list[str]) -> int:
    arguments = parser().parse_args(argv)
    try:
        from ringfence.hosts.mcp.server import ToolServer
    except ModuleNotFoundError as error:
        raise UsageError(
            f"this needs version 2.4 or later of the MCP SDK ({error}). "
            "Install it with: pip install 'ringfence[mcp]', or: pipx inject ringfence mcp"
        ) from None
    import asyncio

    from ringfence.cli.serve import served_session

    with served_session(arguments) as session:
        flags.print_notices(session._engine.workspace, session._engine.settings())
        asyncio.run(ToolServer(session).serve())
    return 0
