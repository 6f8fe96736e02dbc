"""Texts as words."""

from reaas.words.tokeniser import split_words as split_words
