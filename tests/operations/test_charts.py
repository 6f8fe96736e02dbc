from datetime import date

import pytest

from api.pages.usage import series_by, stack_by_day

DAYS = [date(2026, 1, 1), date(2026, 1, 2)]


def test_the_quietest_accounts_are_drawn_as_one_and_the_stack_keeps_the_total():
    usage = [{"account": f"a{n}", "day": "2026-01-02", "queries": 10 * n} for n in range(10)]
    series = series_by(usage, "account", "queries")
    assert [(one.name, one.total) for one in series[-2:]] == [("a4", 40), ("3 other accounts", 60)]
    chart = stack_by_day(series, DAYS)
    assert [value for value, _ in chart.levels] == [0, 200, 400, 600]
    assert sum(bar.height for bar in chart.bars) == pytest.approx(100 * 450 / 600)
    assert chart.bars[-1].y == pytest.approx(25) and all(bar.x > 50 for bar in chart.bars)
