"""Texts as words."""

from reaas.words.voters import split_words as split_words
