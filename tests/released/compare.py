"""Comparing today's answers with the release's. Today's may have more fields."""

import csv
import json
import re

import pytest

# A search ends within 1% of its bound, and a later proof may allow for more rounding. Max pooling
# is bounded in another order than it was, which moves RVCL's radii by -3% to +6%.
RADIUS_SLACK = 0.06
ROUNDING = 1e-5
# `local`, and the constant that registration proves, certify up to 1.6 times what they did.
MOST_GAIN = 1.75


def assert_same(now, then, path="answer"):
    """For what was stored, and is only read back."""
    _compare(now, then, path, lambda _: 0, None)


def assert_alike(now, then, path="answer", tightened=None):
    """For what is computed again. Numbers whose path matches `tightened` may also have grown."""

    def slack(path):
        return (
            RADIUS_SLACK
            if "radi" in (name := path.rpartition(".")[2]) or "acr" in name
            else ROUNDING
        )

    _compare(now, then, path, slack, tightened)


def assert_unchanged(now, then, path="answer"):
    """For what is computed again by the same proof."""
    _compare(now, then, path, lambda _: ROUNDING, None)


def only(record, *names):
    return {name: record[name] for name in names}


def _compare(now, then, path, slack, tightened):
    if isinstance(then, dict):
        for name, value in then.items():
            assert name in now, f"{path} has lost {name}"
            _compare(now[name], value, f"{path}.{name}", slack, tightened)
    elif isinstance(then, list):
        assert len(now) == len(then), f"{path} has {len(now)} entries, and had {len(then)}"
        for index, pair in enumerate(zip(now, then, strict=True)):
            _compare(*pair, f"{path}[{index}]", slack, tightened)
    elif isinstance(then, float) and (share := slack(path)):
        if tightened and re.search(tightened, path) and then <= now <= MOST_GAIN * then:
            return
        assert now == pytest.approx(then, rel=share, abs=1e-7), f"{path} is {now}, and was {then}"
    else:
        assert now == then, f"{path} is {now!r}, and was {then!r}"


def summary(folder):
    return json.loads((folder / "summary.json").read_bytes())


def certificates(folder):
    """The rows of a `certify` folder."""
    with (folder / "results.csv").open(encoding="utf-8") as file:
        return [
            only(row, "id", "label", "prediction")
            | {name: float(row[name]) for name in ("feature_radius", "radius") if name in row}
            for row in csv.DictReader(file)
        ]
