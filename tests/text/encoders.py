"""Small encoders with random weights, and every text that replacements can make."""

from itertools import combinations, product

import torch

from models.text.lstm import LstmEncoder
from models.text.pooled import PooledEncoder
from reaas.words.lexicon import Lexicon
from reaas.words.tokeniser import find_words

SYNONYMS = {
    "good": ["fine", "nice", "decent"],
    "nice": ["good"],
    "bad": ["poor", "awful"],
    "film": ["movie", "picture"],
    "naïve": ["naive", "simple"],
    "simple": ["naïve"],
    "very": ["really"],
    "isn't": ["ain't"],
    "хорошо": ["отлично"],
}
OTHER_WORDS = ["a", "the", "but", "plot", "not"]


def random_encoder(architecture, seed=0, spread=0.5, max_words=64):
    lexicon = Lexicon(OTHER_WORDS, SYNONYMS, max_words)
    generator = torch.Generator().manual_seed(seed)
    shapes = {"vectors": (len(lexicon), 3)}
    if architecture == "lstm":
        shapes |= {
            "input_weight": (16, 3),
            "hidden_weight": (16, 4),
            "bias": (16,),
            "output_weight": (3, 4),
        }
    weights = {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}
    weights = {name: weight * spread for name, weight in weights.items()}
    return {"pooled": PooledEncoder, "lstm": LstmEncoder}[architecture](lexicon, weights)


def replaced(text, lexicon, count):
    """Every text with exactly `count` words replaced, as an attacker would write it out."""
    words = [word for word in find_words(text) if lexicon.synonyms_of(word[0])]
    for chosen in combinations(reversed(words), count):
        for synonyms in product(*(lexicon.synonyms_of(word[0]) for word in chosen)):
            attack = text
            for word, synonym in zip(chosen, synonyms, strict=True):
                attack = attack[: word.start()] + synonym + attack[word.end() :]
            yield attack


def furthest_moves(encoder, text):
    """Entry r - 1 is the furthest that at most r replacements move the served features."""
    clean = torch.from_numpy(encoder.features([text])).double()
    furthest = [0.0]
    while attacks := list(replaced(text, encoder.lexicon, len(furthest))):
        distances = (torch.from_numpy(encoder.features(attacks)).double() - clean).norm(dim=1)
        furthest.append(max(furthest[-1], float(distances.max())))
    return furthest[1:]
