"""`ringfence serve`: a session as JSON-RPC lines. docs/serve.md defines the protocol."""
