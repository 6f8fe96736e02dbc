"""Made-up texts on three topics."""

import numpy as np

from reaas.words import split_words

TOPICS = {
    "sea": ["wave", "boat", "fish", "salt"],
    "sky": ["cloud", "star", "moon", "wind"],
    "farm": ["cow", "barn", "hay", "plough"],
}
FILLERS = ["a", "the", "but"]
VOCABULARY = [*FILLERS, *(word for words in TOPICS.values() for word in words)]


def topic_texts(count, seed, length=24):
    """Each text has a number of its own, which is a new word."""
    random, texts, labels = np.random.default_rng(seed), [], []
    for number in range(count):
        labels.append(label := list(TOPICS)[number % 3])
        words = random.choice(VOCABULARY + TOPICS[label] * 3, length)
        texts.append(f"{' '.join(words).capitalize()}, {seed}x{number}.")
    return texts, labels


def words_of(*parts):
    return {word for texts, _ in parts for text in texts for word in split_words(text)}
