"""Zexus: source is lexed, parsed, resolved, and compiled to Python `ast` nodes."""
