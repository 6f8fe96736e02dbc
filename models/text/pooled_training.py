"""The `pooled` recipe: logistic regression on words, in which synonyms are held together.

A word's vector is its evidence for each class. Features beyond those would add to the distance
that a replacement moves, and not to a head's margin.
"""

from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.text.corpus import Corpus, TextSettings
from models.text.synonyms import Substitutions, ranges
from models.training import Schedule, Trainer
from reaas.words.lexicon import UNKNOWN


@dataclass(frozen=True)
class PooledSettings(TextSettings, Schedule):
    epochs: int = 150
    rate: float = 0.025
    # The loss is convex and its penalties cover the whole table, so few large steps are cheapest.
    batch: int = 100_000
    # On the squared distance from each word of a text to its furthest synonym: accuracy for radius.
    robustness: float = 0.05
    # On that distance for every listed pair, which gives unseen words their synonyms' evidence.
    smoothness: float = 3e-6
    weight_decay: float = 2e-5


class PooledTrainer(Trainer):
    def __init__(self, corpus: Corpus, settings: PooledSettings) -> None:
        super().__init__()
        self.settings, self.targets = settings, corpus.targets
        self.substitutions = Substitutions(corpus.lexicon)
        self.rows = torch.tensor(list(chain.from_iterable(corpus.texts)))
        self.lengths = corpus.lengths
        self.starts = self.lengths.cumsum(0) - self.lengths
        counts = torch.bincount(self.rows, minlength=len(corpus.lexicon))
        self.frequency = (counts + 1) / len(corpus.texts)
        self.evidence = nn.Parameter(torch.zeros(len(corpus.lexicon), len(corpus.classes)))
        self.bias = nn.Parameter(torch.zeros(len(corpus.classes)))

    def vectors(self) -> Tensor:
        """Evidence that all classes share decides nothing, so it is taken out."""
        centred = self.evidence - self.evidence.mean(1, keepdim=True)
        return centred.index_fill(0, torch.tensor(UNKNOWN), 0)

    def optimizers(self, rate: Tensor) -> list[torch.optim.Optimizer]:
        # A rare word's gradient is tiny, and the usual epsilon would hold it back.
        return [torch.optim.Adam(self.parameters(), rate, (0.9, 0.99), eps=1e-10, fused=True)]

    def loss(self, positions: Tensor) -> Tensor:
        vectors = self.vectors()
        texts, words = ranges(self.starts[positions], self.lengths[positions])
        evidence = vectors.index_select(0, self.rows[words])
        logits = self.bias.repeat(len(positions), 1).index_add(0, texts, evidence)
        distances = self.substitutions.moves(vectors).square().sum(1, keepdim=True)
        furthest = self.substitutions.worst(distances)[:, 0]
        return (
            functional.cross_entropy(logits, self.targets[positions])
            + self.settings.robustness * (self.frequency @ furthest)
            + self.settings.smoothness * distances.sum()
            + self.settings.weight_decay * vectors.square().sum()
        )
