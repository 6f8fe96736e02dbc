"""The text recipes. Both train on the CPU."""

from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor, nn
from torch.nn import functional

from models.text.corpus import Corpus, TextSettings, read_corpus
from models.text.encoder import Substitutions, ranges
from models.text.lstm import LstmEncoder, hidden_states, padded, word_intervals
from models.text.lstm_bounds import Cell, Interval, trace_intervals
from models.text.pooled import PooledEncoder
from models.training import Recipe, Run, Schedule, Trainer, train
from reaas.data import Dataset
from reaas.words.lexicon import UNKNOWN

# Logits for a unit of features. It is large, so the cell works where it is nearly linear.
LOGIT_SCALE = 20.0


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
    """The `pooled` recipe: logistic regression on words, in which synonyms are held together.

    A word's vector is its evidence for each class. Features beyond those would add to the distance
    that a replacement moves, and not to a head's margin.
    """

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


@dataclass(frozen=True)
class LstmSettings(TextSettings, Schedule):
    max_words: int = 512
    epochs: int = 2
    rate: float = 0.02
    batch: int = 256
    hidden_size: int = 16
    learned_size: int = 6
    # On how far the logits can move when every word is replaced: accuracy for radius.
    robustness: float = 0.05
    weight_decay: float = 1e-3


class LstmTrainer(Trainer):
    """The `lstm` recipe: an LSTM trained with a penalty on its own interval bounds.

    A word's vector is its evidence from the `pooled` recipe, which stays fixed, and a learned part.
    Words that a chain of synonyms links share that part, so that no replacement can move it. Its
    inputs are `batches`: texts of similar length, so that little is padding.
    """

    def __init__(self, corpus: Corpus, evidence: Tensor, settings: LstmSettings) -> None:
        super().__init__()
        self.corpus, self.evidence, self.settings = corpus, evidence, settings
        substitutions = Substitutions(corpus.lexicon)
        self.evidence_bounds = word_intervals(evidence, substitutions)
        self.families = _families(substitutions)
        generator = torch.Generator().manual_seed(settings.seed)
        # Shuffled first, or a file that is sorted by class would give batches of one class.
        order = torch.randperm(len(corpus.texts), generator=generator)
        self.batches = order[corpus.lengths[order].argsort(stable=True)].split(settings.batch)

        def drawn(spread: float, *shape: int) -> nn.Parameter:
            return nn.Parameter(spread * torch.randn(shape, generator=generator))

        size, classes = settings.hidden_size, len(corpus.classes)
        self.learned = drawn(0, int(self.families.max()) + 1, settings.learned_size)
        self.input_weight = drawn(0.1, 4 * size, classes + settings.learned_size)
        self.hidden_weight = drawn(0.02, 4 * size, size)
        # A short memory to start with, since intervals widen with every step that it is kept.
        self.bias = nn.Parameter(torch.tensor([0.0, -1, 0, 0]).repeat_interleave(size))
        self.output = drawn(1, classes, size)
        self.class_bias = drawn(0, classes)

    def optimizers(self, rate: Tensor) -> list[torch.optim.Optimizer]:
        return [torch.optim.Adam(self.parameters(), rate, fused=True)]

    def weights(self) -> dict[str, Tensor]:
        vectors = torch.cat([self.evidence, self.learned[self.families]], 1)
        weights = {"vectors": vectors, "output_weight": self._output(), **self._cell()._asdict()}
        return {name: weight.detach() for name, weight in weights.items()}

    def loss(self, positions: Tensor) -> Tensor:
        batch = self.batches[int(positions)]
        rows, present = padded([self.corpus.texts[position] for position in batch.tolist()])
        learned = self.learned[self.families[rows]]
        words, lower, upper = (
            torch.cat([table[rows], learned], -1)
            for table in (self.evidence, *self.evidence_bounds)
        )
        hidden = hidden_states(self._cell(), words)
        bounds = trace_intervals(self._cell(), Interval(lower, upper)).hidden
        output, present = LOGIT_SCALE * self._output(), present[..., None]
        logits = (hidden * present).sum(0) @ output.T + self.class_bias
        reach = ((bounds.upper - bounds.lower) / 2 * present).sum(0) @ output.abs().T
        return (
            functional.cross_entropy(logits, self.corpus.targets[batch])
            + self.settings.robustness * reach.sum(1).mean()
            + self.settings.weight_decay * self.learned.square().sum()
        )

    def _cell(self) -> Cell:
        return Cell(self.input_weight, self.hidden_weight, self.bias)

    def _output(self) -> Tensor:
        centred = self.output - self.output.mean(0)
        return centred / centred.norm()


def _families(substitutions: Substitutions) -> Tensor:
    """For each word, the number of its connected part of the synonym table."""
    size, pairs = len(substitutions.counts), (substitutions.source, substitutions.target)
    links = coo_array((np.ones(len(pairs[0])), np.stack(pairs)), shape=(size, size))
    return torch.from_numpy(connected_components(links, directed=False)[1]).long()


def train_pooled(data: Dataset, settings: PooledSettings, run: Run) -> PooledEncoder:
    corpus = read_corpus(data, settings)
    run = _run_on(corpus, run)
    vectors, loss = _evidence(corpus, settings, run)
    provenance = _provenance(corpus, settings, run, loss)
    return PooledEncoder(corpus.lexicon, {"vectors": vectors}, provenance=provenance)


def train_lstm(data: Dataset, settings: LstmSettings, run: Run) -> LstmEncoder:
    corpus = read_corpus(data, settings)
    run = _run_on(corpus, run, texts_a_batch=settings.batch)
    # This stage is short and repeatable, so a resumed run does it again.
    evidence, _ = _evidence(corpus, PooledSettings(), replace(run, checkpoint=None))
    trainer = LstmTrainer(corpus, evidence, settings)
    loss = train(trainer, len(trainer.batches), replace(settings, batch=1), run)
    provenance = _provenance(corpus, settings, run, loss)
    return LstmEncoder(corpus.lexicon, trainer.weights(), provenance=provenance)


def _evidence(corpus: Corpus, settings: PooledSettings, run: Run) -> tuple[Tensor, float]:
    trainer = PooledTrainer(corpus, settings)
    loss = train(trainer, len(corpus.texts), settings, run)
    return trainer.vectors().detach(), loss


def _run_on(corpus: Corpus, run: Run, **identity: int) -> Run:
    return replace(
        run, device="cpu", identity=run.identity | identity | {"data_digest": corpus.digest()}
    )


def _provenance(corpus: Corpus, settings: TextSettings, run: Run, loss: float) -> dict[str, Any]:
    return {
        # The file travels, and the folders of the machine that made it should not.
        "settings": asdict(settings) | {"synonyms": Path(str(settings.synonyms)).name},
        "device": run.device,
        "data_digest": run.identity["data_digest"],
        "inputs": len(corpus.texts),
        "classes": corpus.classes,
        "loss": loss,
    }


TEXT_RECIPES = {
    "pooled": Recipe("text", PooledSettings, train_pooled),
    "lstm": Recipe("text", LstmSettings, train_lstm),
}
