"""Everything that a script can do to the world, written once for every language.

An effect takes the `Runtime`, the name by which the script called it, and plain Python values.
It reads the policy in force at the call, and its failures are `GuestError`s of the kind `io`.
"""
