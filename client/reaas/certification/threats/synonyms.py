"""Up to a number of a text's words, each replaced by a synonym that the encoder lists."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from reaas.certification.threats.threat import WORDS_SHOWN, ChangedText, Fear, WordThreat
from reaas.data import RawInput
from reaas.sdk.results import Results

if TYPE_CHECKING:
    from reaas import schemas
    from reaas.certification.purchases import Provider


class SynonymSwaps(WordThreat):
    name, axis = "synonyms", "Words replaced"
    columns = ("words", "cut_short", "replaceable_words", "all_replaceable")
    shortfall = (
        "The radius of this run counts only words swapped for listed synonyms. Other word edits "
        "are not covered: that takes a pretrained text encoder, such as text-small."
    )
    advice_near_chance = (
        "A synonym encoder knows only the task that it was trained for, which for sst2-pooled is "
        "English sentiment. For other tasks, use a pretrained encoder such as text-small."
    )
    fear = Fear(
        name="listed synonyms",
        title="Words swapped for synonyms",
        promise="It covers only the synonyms that the encoder lists, and no typo or added word.",
        measure="Words swapped",
        usual_radius="2",
    )

    def in_words(self, certificates: Sequence[dict[str, Any]]) -> str:
        return (
            "A text keeps its label if as many words as its radius, or fewer, are swapped for "
            "synonyms from the encoder's own list. A typo, or a word added or deleted, is not "
            "covered."
        )

    def figures(self, answers: Results, counted_radii: np.ndarray | None) -> dict[str, Any]:
        flags = {flag: answers.column(flag) for flag in ("cut_short", "all_replaceable")}
        counts = {  # a certificate does not have both
            flag: None if np.isnan(column).all() else int(np.nansum(column))
            for flag, column in flags.items()
        }
        return super().figures(answers, counted_radii) | counts

    def shown(
        self, client: "Provider", encoder: "schemas.Encoder", raw: RawInput
    ) -> list[tuple[str, list[str]]]:
        """Cut the start of a text into pieces, each with the synonyms that may replace it."""
        text = str(raw)
        words = client.synonyms(text, encoder=encoder.digest).data
        pieces: list[tuple[str, list[str]]] = []
        done = 0
        for word in words[:WORDS_SHOWN]:
            pieces += [(text[done : word.start], []), (text[word.start : word.end], word.synonyms)]
            done = word.end
        is_cut = len(words) > WORDS_SHOWN or len(text) - done > 200
        return [*pieces, (" …" if is_cut else text[done:], [])]

    def changed(self, shown: list[tuple[str, list[str]]], radius: float) -> ChangedText:
        swapped = [place for place, (_, synonyms) in enumerate(shown) if synonyms][: int(radius)]
        return [
            (piece, synonyms[0] if place in swapped else None)
            for place, (piece, synonyms) in enumerate(shown)
        ]


THREAT = SynonymSwaps()
