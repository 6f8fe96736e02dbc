"""Everyday changes to an image or a text, each at three strengths."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage

from reaas.data import to_pixels

Random = np.random.Generator
_LOOK_ALIKES = str.maketrans(
    "aceopxyAEOT", "\u0430\u0441\u0435\u043e\u0440\u0445\u0443\u0410\u0415\u041e\u0422"
)
_LEETSPEAK = str.maketrans("aeiostAEIOST", "431057431057")


@dataclass(frozen=True)
class Change:
    name: str
    unit: str  # what a strength is
    strengths: Sequence[float]  # the mildest first
    # Of a text or of float pixels in [0, 1], a strength, and a generator of this input's own.
    apply: Callable[[Any, Any, Random], Any]
    is_subtle: bool = False  # rounding to 256 levels would lose it


def _jpeg(image: np.ndarray, quality: int, random: Random) -> np.ndarray:
    levels = np.rint(image * 255).astype(np.uint8)
    picture = Image.fromarray(levels[..., 0] if image.shape[2] == 1 else levels)
    picture.save(file := io.BytesIO(), "JPEG", quality=quality)
    return to_pixels(file.getvalue()) / 255


def _blur(image: np.ndarray, share: float, random: Random) -> np.ndarray:
    return ndimage.gaussian_filter(image, share * min(image.shape[:2]), axes=(0, 1))


def _noise(image: np.ndarray, levels: float, random: Random) -> np.ndarray:
    return image + random.normal(0, levels / 255, image.shape)


def _light(image: np.ndarray, factor: float, random: Random) -> np.ndarray:
    return image * factor


def _rotation(image: np.ndarray, degrees: float, random: Random) -> np.ndarray:
    angle = degrees * random.choice([-1, 1])
    return ndimage.rotate(image, angle, reshape=False, order=1, mode="nearest")


def _shift(image: np.ndarray, share: float, random: Random) -> np.ndarray:
    steps = np.ceil(share * np.array(image.shape[:2])) * random.choice([-1, 1], 2)
    return ndimage.shift(image, [*steps, 0], order=0, mode="nearest")


def _sticker(image: np.ndarray, share: float, random: Random) -> np.ndarray:
    """Four by four patches of random colours, at a random place."""
    height, width = (max(1, int(share * side)) for side in image.shape[:2])
    top, left = random.integers([image.shape[0] - height + 1, image.shape[1] - width + 1])
    patches = np.ix_(4 * np.arange(height) // height, 4 * np.arange(width) // width)
    changed = image.copy()
    changed[top : top + height, left : left + width] = random.random((4, 4, image.shape[2]))[
        patches
    ]
    return changed


IMAGE_CHANGES = [
    Change("jpeg", "quality", (90, 50, 15), _jpeg),
    Change("blur", "of the shorter side", (0.005, 0.01, 0.02), _blur),
    Change("noise", "levels of 255", (0.25, 5, 20), _noise, is_subtle=True),
    Change("light", "times as bright", (0.75, 0.4, 1.6), _light),
    Change("rotation", "degrees", (5, 15, 30), _rotation),
    Change("shift", "of each side", (0.01, 0.05, 0.15), _shift),
    Change("sticker", "of each side", (0.07, 0.14, 0.25), _sticker),
]


def _in_words(respell: Callable[[str, Random], str]) -> Callable[[str, int, Random], str]:
    """Respell that many of a text's words, among those that this changes."""

    def apply(text: str, count: int, random: Random) -> str:
        words = text.split(" ")
        respelt = [respell(word, random) for word in words]
        changed = [place for place, word in enumerate(words) if respelt[place] != word]
        for place in random.permutation(changed)[:count]:
            words[place] = respelt[place]
        return " ".join(words)

    return apply


def _typo(word: str, random: Random) -> str:
    """Two neighbouring letters change places."""
    places = [place for place in range(len(word) - 1) if word[place : place + 2].isalpha()]
    if not places:
        return word
    place = random.choice(places)
    return word[:place] + word[place + 1] + word[place] + word[place + 2 :]


def text_changes(padding: Sequence[str]) -> list[Change]:
    """`padding` is words of texts of other classes, which is what a spammer would add."""

    def pad(text: str, count: int, random: Random) -> str:
        return " ".join(
            [text, *(padding[row] for row in random.integers(len(padding), size=count))]
        )

    return [
        Change("typos", "words", (1, 3, 10), _in_words(_typo)),
        Change(
            "look-alikes",
            "words",
            (1, 3, 10),
            _in_words(lambda word, _: word.translate(_LOOK_ALIKES)),
        ),
        Change(
            "leetspeak", "words", (1, 3, 10), _in_words(lambda word, _: word.translate(_LEETSPEAK))
        ),
        Change("padding", "words added", (2, 10, 40), pad),
    ]
