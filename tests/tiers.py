"""Which tests `make check` leaves to `make test`, and where a run's time went."""

from collections import Counter

import pytest

# These stand on a stack of real processes, or train networks.
SLOW_FIXTURES = {"client", "command", "heads", "stack"}
# Whole files and folders whose tests take seconds each. A single test takes the `slow` marker.
SLOW_PATHS = (
    "bounds/test_extremes.py",
    "client/test_attack.py",
    "client/test_fuzz.py",
    "client/test_limits.py",
    "client/test_quickstart.py",
    "comparisons/test_audits.py",
    "hosted/test_agreement.py",
    "models/test_exported.py",
    "models/test_limits.py",
    "models/test_local.py",
    "operations/test_openapi.py",
    "pretrain/test_bundled.py",
    "pretrain/test_recipes.py",
    "pretrained/test_adaptation.py",
    "pretrained/test_library.py",
    "service/test_commands.py",
    "service/test_embeddings.py",
    "service/test_faults.py",
    "service/test_transfers.py",
    "text/test_recipes.py",
    "trainings/test_runs.py",
)
FILES_SHOWN = 40


@pytest.hookimpl(tryfirst=True)  # before `-m` reads the markers
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        stacks = {parameters.get("servers"), parameters.get("running_site")}
        if "require" in item.fixturenames or "production" in stacks:
            item.add_marker("outside")
        is_listed = item.nodeid.removeprefix("tests/").startswith(SLOW_PATHS)
        if is_listed or SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker("slow")


def pytest_terminal_summary(terminalreporter, config):
    """`--durations` names single tests, and a file of many middling ones can cost more."""
    if config.option.durations is None:
        return
    seconds = Counter()
    for reports in terminalreporter.stats.values():
        for report in reports:
            if isinstance(report, pytest.TestReport):
                seconds[report.location[0]] += report.duration
    terminalreporter.section(f"slowest files, of {seconds.total():.0f}s in all")
    for path, total in seconds.most_common(FILES_SHOWN):
        terminalreporter.line(f"{total:6.1f}s {path}")
