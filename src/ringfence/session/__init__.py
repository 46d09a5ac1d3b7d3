"""The tools that an agent calls: commands, files, approvals and diagnostics."""
