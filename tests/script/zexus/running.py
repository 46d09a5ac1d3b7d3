"""Running Zexus for a test."""

import io

from ringfence import InterpreterBuilder


def interpreter(*, out=None, sandbox=None, limits=None, policies=None, stdin=None):
    builder = InterpreterBuilder(language="zexus").with_stdout(out or io.StringIO())
    if sandbox is not None:
        builder.with_sandbox(sandbox)
    if limits is not None:
        builder.with_limits(limits)
    if stdin is not None:
        builder.with_stdin(io.StringIO(stdin))
    for name, policy in (policies or {}).items():
        builder.with_policy(name, policy)
    return builder.build()


def value_of(source, **options):
    return interpreter(**options).eval_str(source)


def output_of(source, **options):
    out = io.StringIO()
    interpreter(out=out, **options).eval_str(source)
    return out.getvalue()
