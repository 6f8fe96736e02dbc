"""The words that an encoder reads in a text, as the API and a training's report show them."""

from reaas.schemas.requests import Synonyms, Word
from reaas.words.lexicon import Lexicon
from reaas.words.tokeniser import fold


def synonyms_in(text: str, lexicon: Lexicon, max_words: int) -> Synonyms:
    found, cut_short = lexicon.split(text, max_words)
    words = [
        Word(
            word=fold(match[0]),
            start=match.start(),
            end=match.end(),
            synonyms=lexicon.synonyms_of(match[0]),
        )
        for match in found
    ]
    return Synonyms(data=words, cut_short=cut_short)
