"""Tables on the terminal, for both commands."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from reaas.progress import printable
from reaas.report.radius_text import floored_places, radius_name


def print_table(rows: Iterable[Sequence[object]]) -> None:
    """Align columns without ever cutting a cell, so that an id can be copied or piped."""
    columns = []
    for column in zip(*rows, strict=True):
        cells = [printable(_text(cell)) for cell in column]
        align = str.rjust if any(type(cell) in (int, float) for cell in column) else str.ljust
        width = max(map(len, cells))
        columns.append([align(cell, width) for cell in cells])
    for row in zip(*columns, strict=True):
        print("  ".join(row).rstrip())


def print_listing(names: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print_table([[name.upper() for name in names], *rows])


def figure_rows(summary: dict[str, Any]) -> list[tuple[str, str]]:
    """The accuracies and radii of a certification's summary."""
    from reaas.certification.threats import THREATS

    unit = THREATS[summary["threat"]].unit
    rows = [("Test inputs", f"{summary['count']:,}")]
    counts = {"Failed": summary["failed"], "Declined": summary["abstained"]}
    rows += [(name, f"{count:,}") for name, count in counts.items() if count]
    if summary["accuracy"] is None:
        shares, mean = summary["certified_share"], ("Mean radius", summary["mean_radius"])
        rows.append(("Accuracy", "unknown: the test inputs have no labels"))
        share_name = "Stable at {}, right or wrong"
    else:
        shares, mean = summary["certified_accuracy"], ("ACR", summary["acr"])
        rows.append(("Accuracy", f"{summary['accuracy']:.1%}"))
        if (plain := summary.get("plain_accuracy")) is not None:
            rows.append(("Plain head, unproven", f"{plain:.1%}"))
        if (balanced := summary.get("balanced_accuracy")) and abs(
            balanced - summary["accuracy"]
        ) > 0.005:
            rows.append(("Balanced accuracy", f"{balanced:.1%}"))
        share_name = "Certified at {}"
    rows += [(share_name.format(radius), f"{share:.1%}") for radius, share in shares.items()]
    if (guard := summary.get("guard")) is not None:
        rows += _guard_rows(guard, summary)
    rows.append((mean[0], f"{floored_places(mean[1])}{unit}"))
    if (capped := summary.get("acr_capped_at_10")) is not None:
        rows.append(("ACR, capped at 10", f"{floored_places(capped)}{unit}"))
    if (share := summary.get("median_share_of_attack_radius")) is not None:
        rows.append(("Certified / attacked", f"{share:.1%} (median)"))
    for entry in summary.get("requirements", ()):
        verdict = f"{'met' if entry['met'] else 'MISSED'}, with {entry['value']:.4g}"
        if entry["figure"].startswith("certified"):
            verdict += f" at a radius of {radius_name(summary['certified_at'])}"
        rows.append((f"Required {entry['figure']}={entry['least']:g}", verdict))
    return rows


def print_trade(trade: dict[str, Any]) -> None:
    """The `trade` of a summary by word votes."""
    print(f"Accuracy against certificates, on {trade['held_out']:,} held-out training texts:")
    radii = trade["rows"][0]["certified_accuracy"]
    rows = [["--tradeoff", "Accuracy", *(f"Certified at {radius}" for radius in radii), ""]]
    why = f"as {trade['asked_by']} asks" if trade["asked_by"] else "for at most 3 points"
    for row in trade["rows"]:
        shares = [
            f"{share:.1%}" for share in (row["accuracy"], *row["certified_accuracy"].values())
        ]
        mark = f"taken, {why}" if row["tradeoff"] == trade["taken"] else ""
        rows.append([f"{row['tradeoff']:g}", *shares, mark])
    print_table(rows)
    print()


def _guard_rows(guard: str, summary: dict[str, Any]) -> list[tuple[str, str]]:
    rows = [("Guarded class", f"{guard}: no added words can turn it")]
    if own := (summary["classes"] or {}).get(guard):
        precision = "" if own["precision"] is None else f", at {own['precision']:.1%} precision"
        radius = summary["certified_at"]
        rows.append(("  caught", f"{own['accuracy']:.1%} of {own['count']:,}{precision}"))
        rows.append((f"  certified at {radius:g}", f"{own['certified']:.1%}, with any added words"))
    return rows


def _text(cell: object) -> str:
    if isinstance(cell, bool):
        return "yes" if cell else "-"
    if isinstance(cell, datetime):
        return f"{cell:%Y-%m-%d %H:%M}"
    if isinstance(cell, int | float):
        return f"{cell:,}" if isinstance(cell, int) else f"{cell:,.2f}"
    return "-" if cell is None else str(cell)
