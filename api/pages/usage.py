"""Usage as its owner and an admin see it: a month of one account's, and charts.

A chart's geometry is in percent of the plot, so that it fits any window.
"""

import io
import math
import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any, Literal, get_args

from flask import Response, send_file
from pydantic import Field
from sqlalchemy import Connection

from api.pages.area import Fields
from api.routing import csv_text, parts
from db.customers import quotas
from db.customers.usage import days_of, this_month, usage_report
from reaas.schemas.admin import Month

Unit = Literal["queries", "compute_seconds"]

COLOURS = 6  # series beyond these share one more
DAYS_NAMED = 6


class InMonth(Fields):
    month: Month = Field(default_factory=this_month)

    @property
    def neighbours(self) -> tuple[str, str | None]:
        """The month before, and the one after unless that is still to come."""
        days = days_of(self.month)
        before, after = (
            f"{day:%Y-%m}" for day in (days[0] - timedelta(1), days[-1] + timedelta(1))
        )
        return before, after if after <= this_month() else None


class MonthView(InMonth):
    unit: Unit = "queries"


def read_month(connection: Connection, account_id: int, view: MonthView) -> dict[str, Any]:
    days = days_of(view.month)
    daily = usage_report(connection, ["encoder", "day"], days[0], days[-1], account_id)
    series = series_by(daily, "encoder", view.unit)
    standing = quotas.read_standing(connection, account_id)
    return {
        "view": view,
        "days": days,
        "series": series,
        "chart": stack_by_day(series, days),
        "lines": usage_report(connection, ["encoder", "kind"], days[0], days[-1], account_id),
        "standing": standing,
        "limits": parts().config,
        "quotas": quotas.quotas_of(standing),
    }


def month_file(month: str, account_id: int, account: str) -> Response:
    days, by = days_of(month), ["day", "key", "encoder", "kind"]
    with parts().database.reading() as connection:
        rows = usage_report(connection, by, days[0], days[-1], account_id)
    return usage_file(f"{account}-{month}", by, rows)


def usage_file(title: str, dimensions: list[str], rows: list[dict[str, Any]]) -> Response:
    """CSV with a total, and with the mark without which Excel does not read it as UTF-8."""
    total: dict[str, Any] = dict.fromkeys(dimensions, "") | {dimensions[0]: "Total"}
    total |= {unit: sum(row[unit] for row in rows) for unit in get_args(Unit)}
    lines = [
        [*(row[name] for name in dimensions), row["queries"], f"{row['compute_seconds']:.6f}"]
        for row in (*rows, total)
    ]
    content = csv_text([[*dimensions, *get_args(Unit)], *lines]).encode("utf-8-sig")
    name = "-".join(re.findall(r"\w+", f"usage {title}"))
    return send_file(io.BytesIO(content), "text/csv", True, f"{name}.csv")


@dataclass(frozen=True)
class Series:
    name: str
    by_day: dict[str, float]

    @property
    def total(self) -> float:
        return sum(self.by_day.values())


@dataclass(frozen=True)
class Bar:
    series: int
    day: date
    value: float
    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class UsageChart:
    bars: list[Bar]
    levels: list[tuple[float, float]]  # a grid line's value and y
    dates: list[tuple[date, float]]  # a named day and its x


def ranked(usage: list[dict[str, Any]], dimension: str, unit: str) -> list[Series]:
    """One series for each account, or each encoder, busiest first."""
    by_name: dict[str, dict[str, float]] = defaultdict(dict)
    for row in usage:
        if row[unit]:
            by_name[row[dimension]][row["day"]] = row[unit]
    return sorted((Series(*item) for item in by_name.items()), key=lambda one: -one.total)


def series_by(usage: list[dict[str, Any]], dimension: str, unit: str) -> list[Series]:
    """What a chart can tell apart: the busiest, and then the others as one."""
    every = ranked(usage, dimension, unit)
    if len(every) <= COLOURS + 1:
        return every
    others: dict[str, float] = defaultdict(int)
    for series in every[COLOURS:]:
        for day, value in series.by_day.items():
            others[day] += value
    return [*every[:COLOURS], Series(f"{len(every) - COLOURS:,} other {dimension}s", dict(others))]


def stack_by_day(series: list[Series], days: list[date]) -> UsageChart:
    columns = [[one.by_day.get(day.isoformat(), 0) for one in series] for day in days]
    highest = max(map(sum, columns)) or 1
    step = _round_step(max(1, highest / 4) if isinstance(highest, int) else highest / 4)
    steps = math.ceil(highest / step)
    scale, slot = 100 / (steps * step), 100 / len(days)
    bars = []
    for position, (day, column) in enumerate(zip(days, columns, strict=True)):
        x, y = (position + 0.12) * slot, 100.0
        for index, value in enumerate(column):
            y -= value * scale
            bars += [Bar(index, day, value, x, y, 0.76 * slot, value * scale)] if value else []
    named = range(len(days) - 1, -1, -math.ceil(len(days) / DAYS_NAMED))
    return UsageChart(
        bars,
        levels=[(level * step, 100 - 100 * level / steps) for level in range(steps + 1)],
        dates=[(days[position], (position + 0.5) * slot) for position in named],
    )


def _round_step(least: float) -> float:
    power = 10 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
