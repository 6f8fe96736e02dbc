"""What a radius looks like: one input, changed by that much."""

import threading
from functools import partial
from typing import Any

import numpy as np

from api.encoders import lexicon_of
from api.routing import parts
from reaas.certification.threats import THREATS
from reaas.certification.threats.pixel_changes import changed_image, everyday_sizes_of
from reaas.certification.threats.sticker import Picture
from reaas.certification.threats.threat import WordThreat
from reaas.data import RawInput, to_pixels
from reaas.report.page import thumbnail
from reaas.words.voters import find_voters

SIDE = 256
_decoding = threading.Lock()  # a photograph can take hundreds of megabytes


def illustrated(raw: RawInput, result: dict[str, Any], claims: dict[str, Any]) -> dict[str, Any]:
    """What the page shows of the input. A threat with no picture of its own leaves it as it is."""
    threat, radius = result["threat"], result["radius"]
    if isinstance(raw, str):
        tokeniser = claims.get("tokeniser", 2)  # the only one of heads before it was signed
        count = int(radius) if isinstance(THREATS[threat], WordThreat) else 0
        pieces = reworded(raw, count, threat, claims["encoder_digest"], tokeniser)
        return {"text": raw, "pieces": pieces}
    with _decoding:
        pixels = to_pixels(raw, parts().config.max_pixels)
        own = _PICTURES[threat](pixels, result) if threat in _PICTURES else {}
        return {"whole": thumbnail(pixels, SIDE), "picture": partial(thumbnail, side=SIDE), **own}


def _changed_in_l2(pixels: np.ndarray, result: dict[str, Any]) -> dict[str, Any]:
    """Every figure is of the whole picture, however small it is drawn."""
    if result["radius"] and (changed := changed_image(pixels, result["radius"])):
        return {"changed": changed, "everyday": everyday_sizes_of(pixels)}
    return {}


def _with_stickers(pixels: np.ndarray, result: dict[str, Any]) -> dict[str, Any]:
    picture, radius, boxes = Picture.of(pixels), result["radius"], result.get("hidden_boxes")
    return {
        "stickered": THREATS["sticker"].changed(picture, radius) if radius else [],
        "hidden": [picture.without(boxes)] if boxes else [],
    }


_PICTURES = {"l2": _changed_in_l2, "sticker": _with_stickers}


def reworded(
    text: str, radius: int, threat: str, encoder_digest: str, tokeniser: int
) -> list[tuple[str, str]]:
    """The text in pieces, each with what replaces it, if anything. The longest words go first."""
    if threat == "synonyms":
        lexicon = lexicon_of(encoder_digest)
        words, _ = lexicon.split(text, parts().config.max_words)
        swaps = [(word, others[0]) for word in words if (others := lexicon.synonyms_of(word[0]))]
    else:
        swaps = [(word.written, "any word") for word in find_voters(text, tokeniser)]
    swaps.sort(key=lambda swap: -len(swap[0][0]))
    pieces, position = [], 0
    for word, other in sorted(swaps[:radius], key=lambda swap: swap[0].start()):
        pieces += [(text[position : word.start()], ""), (word[0], other)]
        position = word.end()
    return [*pieces, (text[position:], "")]
