"""What a radius looks like: one input, changed by that much."""

import threading
from typing import Any

from api.encoders import lexicon_of
from api.routing import parts
from reaas.certification.threats.pixel_changes import changed_image, everyday_sizes_of
from reaas.data import RawInput, to_pixels
from reaas.report.page import thumbnail
from reaas.words.voters import find_voters

SIDE = 256
_decoding = threading.Lock()  # a photograph can take hundreds of megabytes


def pictured(raw: RawInput, radius: float) -> dict[str, Any]:
    """Every figure is of the whole picture, however small it is drawn."""
    with _decoding:
        pixels = to_pixels(raw, parts().config.max_pixels)
        shown: dict[str, Any] = {"whole": thumbnail(pixels, SIDE)}
        if radius and (changed := changed_image(pixels, radius)):
            shown["changed"] = changed
            shown["picture"] = lambda values: thumbnail(values, SIDE)
            shown["everyday"] = everyday_sizes_of(pixels)
    return shown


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
