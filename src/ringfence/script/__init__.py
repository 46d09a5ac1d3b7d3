"""Embedded languages whose every effect needs a capability."""
