"""Settings files, their layers, and trust in a project's own."""
