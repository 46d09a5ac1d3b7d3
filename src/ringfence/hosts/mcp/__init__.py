"""`ringfence mcp`: a session's tools for any MCP client."""
