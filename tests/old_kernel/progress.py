"""A pytest plugin that shows each failure at once, since the end of a run is far away."""


def pytest_runtest_logreport(report):
    if report.failed and hasattr(report, "node"):  # in the process that owns the console
        print(f"\n{report.longreprtext}", flush=True)
