"""Numbers, times and addresses as the pages say them."""

import json
import re
from datetime import datetime
from decimal import Decimal
from typing import Any

from db.customers.quotas import in_figures
from tasks.webhooks import parse_url


def number(value: float) -> str:
    return in_figures(value, 3)


def exact(value: float | None) -> str:
    """For a form's field, from which it comes back as the same number."""
    return "" if value is None else f"{Decimal(repr(value)).normalize():f}"


def percent(share: float) -> str:
    return f"{share:.1%}"


def counted(count: float, noun: str) -> str:
    return f"{number(count)} {noun}{'' if count == 1 else 's'}"


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:].rstrip(".") + "."


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def short(value: float) -> str:
    return _in_units(value, [(1e9, "G"), (1e6, "M"), (1e3, "k"), (1, "")])


def duration(seconds: float) -> str:
    if 0 < seconds < 1:
        return "under 1 s"
    return _in_units(seconds, [(86400, " d"), (3600, " h"), (60, " min"), (1, " s")])


def size(count: int) -> str:
    return _in_units(int(count), [(2**30, " GiB"), (2**20, " MiB"), (2**10, " KiB"), (1, " B")])


def time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M}"


def host(url: str) -> str:
    """The rest of a webhook's URL often holds a token."""
    return parse_url(url).netloc.decode()


def attempt(logged: dict[str, Any]) -> str:
    """How an attempt to deliver a webhook ended, without the codes of OpenSSL and the system."""
    error = logged["error"] or f"the receiver answered {logged['status_code']}"
    error = error.replace("certificate verify failed", "the receiver's certificate was refused")
    return re.sub(r"^\[(Errno|SSL).*?\] | \(_ssl\.c:\d+\)$", "", error)


def _in_units(value: float, units: list[tuple[float, str]]) -> str:
    scale, name = next((unit for unit in units if value >= unit[0]), units[-1])
    return number(value / scale) + name
