"""`ringfence mcp`: the tools for an MCP client, on standard input and output."""

from __future__ import annotations

import argparse

from ringfence.cli import flags
from ringfence.hosts._adapting import extra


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
    with extra("mcp"):
        from ringfence.hosts.mcp.server import ToolServer
    import asyncio

    from ringfence.cli.serve import served_session

    with served_session(arguments) as session:
        flags.print_notices(session._engine.workspace, session._engine.settings())
        asyncio.run(ToolServer(session).serve())
    return 0
