"""Thin adapters that put ringfence inside agent hosts and frameworks."""
