"""What every report is made of: the templates, and pictures that travel inside the page."""

import base64
import io
import re
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from PIL import Image

from reaas.data import RawInput, to_pixels
from reaas.errors import InputError
from reaas.report.radius_text import ceiled, floored, floored_places, radius_name

_THUMBNAIL_SIDE = 160


def write_page(path: Path, template: str, **context: Any) -> None:
    path.write_text(rendered(template, **context), encoding="utf-8", errors="backslashreplace")


def rendered(template: str, **context: Any) -> str:
    page = _environment().get_template(template)
    return page.render({"date": time_text(datetime.now(UTC))} | context)


@cache
def _environment() -> Environment:
    environment = Environment(
        # Each method and each threat keeps its sentences beside its code.
        loader=ChoiceLoader(
            [PackageLoader("reaas.report"), PackageLoader("reaas", "certification")]
        ),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": _percent,
        "radius_name": radius_name,
        "thumbnail": thumbnail,
        "floored": floored,
        "floored_places": floored_places,
        "ceiled": ceiled,
        "css_text": _css_text,
        "thousands": "{:,}".format,
        "figure": lambda value: f"{float(f'{value:.3g}'):,g}",
    }
    environment.globals["macros_of"] = _macros_of
    return environment


def time_text(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"


@pass_context
def _macros_of(context: Context, *templates: str) -> dict[str, Any]:
    """Like `import ... with context`, where a later template's macros replace an earlier one's."""
    macros: dict[str, Any] = {}
    for name in templates:
        macros |= vars(context.environment.get_template(name).make_module(context.get_all()))
    return macros


def _css_text(text: str) -> str:
    """For a string in a style sheet, where HTML's escapes mean nothing."""
    return re.sub(r"[^A-Za-z0-9 ._:-]", lambda sign: f"\\{ord(sign[0]):06x} ", text)


def _percent(share: float) -> str:
    """Only all of them is 100%."""
    return f"{min(share, 0.999) if share < 1 else share:.1%}"


def thumbnail(raw: RawInput, side: int = _THUMBNAIL_SIDE) -> str:
    """Return a data URL, or an empty string if the image can no longer be read."""
    try:
        pixels = to_pixels(raw)
    except InputError:
        return ""
    if pixels.dtype != np.uint8:
        pixels = np.rint(pixels * 255).astype(np.uint8)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.thumbnail((side, side))
    if (times := side // max(image.size)) > 1:  # else a browser blurs a small image's pixels
        image = image.resize((times * image.width, times * image.height), Image.Resampling.NEAREST)
    image.save(file := io.BytesIO(), "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
