"""Radii as text. A proven radius is never shown larger than it is, nor an upper bound smaller."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal


def radius_name(radius: float) -> str:
    """Name 0.25 in full, and 36/255 by three figures."""
    return f"{radius:g}" if float(f"{radius:g}") == radius else floored(radius)


def floored(radius: float, figures: int = 3) -> str:
    return _rounded(radius, Context(figures, ROUND_FLOOR))


def ceiled(bound: float, figures: int = 3) -> str:
    """For an attack's radius, or a chance of failure: the truth is no larger."""
    return _rounded(bound, Context(figures, ROUND_CEILING))


def floored_places(radius: float) -> str:
    """Three decimal places, for a column of radii."""
    return str(Decimal(f"{radius}").quantize(Decimal("0.001"), context=Context(400, ROUND_FLOOR)))


def _rounded(value: float, context: Context) -> str:
    return f"{float(context.create_decimal(f'{value}')):g}"
