"""Up to a number of words inserted, deleted or replaced by any others, and any reordering."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

from reaas.certification.threats.threat import WORDS_SHOWN, ChangedText, Fear, WordThreat
from reaas.data import Dataset, RawInput
from reaas.sdk.results import Results
from reaas.words import split_words
from reaas.words.folding import PROMISED_LOOK_ALIKES
from reaas.words.tokeniser import find_words

if TYPE_CHECKING:
    from reaas import schemas
    from reaas.certification.purchases import Provider

_LONGEST_SHOWN = 700  # characters


class WordEdits(WordThreat):
    name, axis, unit = "edits", "Words inserted, deleted or replaced", " edits"
    columns = ("words",)
    default_radius = 2
    advice_near_chance = (
        "The encoder may not know the language, or single words may not tell the class."
    )
    fear = Fear(
        name="edits of any words",
        title="Reworded or misspelt text",
        promise="A proven answer stays if up to that many words are inserted, deleted or replaced.",
        measure="Words edited",
        usual_radius="2",
    )

    def in_words(self, certificates: Sequence[dict[str, Any]]) -> str:
        promise = (
            "A text keeps its label if as many words as its radius, or fewer, are inserted, "
            "deleted or replaced by any others. Splitting a word or joining two is two edits."
        )
        if (guard := certificates[0].get("guard")) is None:
            return promise
        return (
            f"{promise} A text labelled {guard!r} also keeps that label with any number of words "
            "added on top, each set apart by spaces, and is never declined as unknown. If it "
            "grows past the service's limit on size, it gets an error and no label. The other "
            "label has no such protection."
        )

    def distance(self, before: Any, after: Any, label: str, settings: Mapping[str, Any]) -> float:
        old, new = (Counter(split_words(text, settings["tokeniser"])) for text in (before, after))
        added = 0 if label == settings.get("guard") else (new - old).total()
        return max((old - new).total(), added)

    def report_facts(self, inputs: Dataset, answers: Results, radius: float) -> dict[str, Any]:
        return super().report_facts(inputs, answers, radius) | {"look_alikes": PROMISED_LOOK_ALIKES}

    def shown(self, client: "Provider", encoder: "schemas.Encoder", raw: RawInput) -> str:
        return str(raw)

    def changed(self, shown: str, radius: float) -> ChangedText:
        """Misspell the longest words of the text's start, by doubling a letter."""
        first_words = islice(find_words(shown), WORDS_SHOWN)
        words = [word for word in first_words if word.end() <= _LONGEST_SHOWN]
        longest = sorted(words, key=lambda word: -len(word[0]))[: int(radius)]
        pieces: ChangedText = []
        done = 0
        for word in sorted(longest, key=lambda word: word.start()):
            pieces += [(shown[done : word.start()], None), (word[0], word[0][0] + word[0])]
            done = word.end()
        ending = " …" if len(shown) > _LONGEST_SHOWN else ""
        return [*pieces, (shown[done:_LONGEST_SHOWN] + ending, None)]


THREAT = WordEdits()
