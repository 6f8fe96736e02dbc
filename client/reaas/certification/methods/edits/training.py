"""Training the head of word votes: a small network on a word's features, and its own offset.

The offsets fit the words of the training data. The network speaks for all others.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reaas.bounds import Graph, Linear, ReLU
from reaas.certification.fitting import rate_share
from reaas.certification.methods.edits.corpus import Corpus
from reaas.certification.methods.edits.spelling import SPELLING_ROWS, spellings
from reaas.certification.methods.edits.trade import USUAL_TRADEOFF
from reaas.certification.methods.edits.votes import VotingHead, word_offsets
from reaas.certification.ridge import class_weights
from reaas.certification.threads import one_thread
from reaas.errors import DataError
from reaas.progress import Tick

# All were chosen on held-out training texts of AG News, IMDB and SST-2.
WIDTH, BATCH, EPOCHS, LEAST_STEPS = 64, 128, 7, 200
RATE, OFFSET_RATE = 0.005, 0.15
# Chosen on held-out training texts of SMS. At first, few words are evidence for a guarded class.
SPELLING_RATE, FIRST_GUARDED_LOGIT = 0.1, -2.0
# Training aims for a lead of this many votes, times the root of (radius x words of a text).
LEAD = 0.8
_WHITENING_WORDS = 10_000


@one_thread()
def train_votes(
    corpus: Corpus,
    labels: Sequence[str],
    features: np.ndarray,
    rows: np.ndarray,
    *,
    radius: int,
    tradeoff: float | None = None,
    guard: str | None = None,
    seed: int = 0,
    progress: Tick | None = None,
) -> VotingHead:
    """`rows` gives the features of each part in the corpus, as `WordBank.rows` does."""
    has_features = [rows[corpus.text(position)] >= 0 for position in range(len(corpus))]
    kept = [position for position, usable in enumerate(has_features) if usable.any()]
    classes, targets = np.unique([labels[position] for position in kept], return_inverse=True)
    if len(classes) < 2:
        raise DataError("fewer than two classes have a training text with words")
    texts = [corpus.text(position)[has_features[position]] for position in kept]
    shares = [corpus.shares(position)[has_features[position]].astype("f4") for position in kept]
    length, tradeoff = float(np.median(corpus.lengths[kept])), tradeoff or USUAL_TRADEOFF
    lead = min(LEAD * tradeoff / USUAL_TRADEOFF * math.sqrt(radius * length), length / 2)
    steps, random = max(LEAST_STEPS, EPOCHS * len(texts) // BATCH), np.random.default_rng(seed)
    sample = random.permutation(rows[rows >= 0])[:_WHITENING_WORDS]
    voter = _Voter(features[sample], len(corpus.parts), len(classes), seed)
    optimizer = torch.optim.Adam(voter.shared, RATE, fused=True)
    settings: dict[str, Any] = {"steps": steps, "tradeoff": tradeoff, "lead": lead}
    settings["tokeniser"] = corpus.tokeniser
    if guard is not None:
        # Below radius + 1, no text of the other class could be certified.
        threshold = float(max(math.ceil(lead), radius + 1))
        settings |= {"guard": guard, "threshold": threshold}
        is_guarded = torch.from_numpy(classes == guard)
        voter.guard(int(np.argmax(classes == guard)), corpus.parts)
        optimizer.add_param_group({"params": [voter.spelling], "lr": SPELLING_RATE, "eps": 1e-4})
    class_weight = torch.from_numpy(class_weights(targets, len(classes))).float()
    # An offset learns slowly from a tiny gradient, so that words of easy texts are left alone.
    optimizer.add_param_group({"params": [voter.offsets], "lr": OFFSET_RATE, "eps": 1e-4})
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: rate_share((step + 0.5) / steps)
    )
    with torch.enable_grad():
        for step, batch in zip(range(steps), _batches(len(texts), random), strict=False):
            words, places = np.unique(
                np.concatenate([texts[member] for member in batch]), return_inverse=True
            )
            scores = voter.scores(torch.from_numpy(features[rows[words]]), torch.from_numpy(words))
            owners = np.repeat(np.arange(len(batch)), [len(texts[member]) for member in batch])
            weights = torch.from_numpy(np.concatenate([shares[member] for member in batch]))
            votes = scores.index_select(0, torch.from_numpy(places)) * weights[:, None]
            sums = votes.new_zeros(len(batch), len(classes))
            sums = sums.index_add(0, torch.from_numpy(owners), votes)
            if guard is not None:
                sums = torch.where(is_guarded, sums, threshold)
            truth = torch.from_numpy(targets[batch])
            handicap = lead * F.one_hot(truth, len(classes))
            F.cross_entropy((sums - handicap) / (lead / 2), truth, class_weight).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            if progress:
                progress(step + 1, steps)
    graph, offsets, spelling = voter.export()
    known = np.flatnonzero(rows >= 0)
    own_words = word_offsets([corpus.parts[word] for word in known], offsets[known])
    tensors = own_words if spelling is None else own_words | {"spelling": spelling}
    return VotingHead("votes", "edits", classes.tolist(), graph, settings, tensors=tensors)


class _Voter:
    """With two classes a word has one logit, which counts for one class and against the other."""

    def __init__(self, sample: np.ndarray, words: int, classes: int, seed: int) -> None:
        self._mean, self._frame = _whitening(torch.from_numpy(sample).double())
        self._spread = torch.tensor([[1.0], [-1.0]]) if classes == 2 else torch.eye(classes)
        generator, outputs = torch.Generator().manual_seed(seed), self._spread.shape[1]

        def weights(after: int, before: int, size: float) -> nn.Parameter:
            noise = torch.randn(after, before, generator=generator)
            return nn.Parameter(noise * size / math.sqrt(before))

        self.shared = [weights(WIDTH, sample.shape[1], 0.6), nn.Parameter(torch.zeros(WIDTH))]
        self.shared += [weights(outputs, WIDTH, 0.06), nn.Parameter(torch.zeros(outputs))]
        self.offsets = nn.Parameter(torch.zeros(words, outputs))
        self.spelling: nn.Parameter | None = None

    @torch.no_grad()
    def guard(self, guarded: int, parts: list[str]) -> None:
        """Its words then score by their spelling too, which makes up for the lost votes against."""
        self.shared[-1].add_(FIRST_GUARDED_LOGIT * self._spread[guarded])
        self.spelling = nn.Parameter(torch.zeros(SPELLING_ROWS, 1))
        self._spellings = spellings(parts).astype(np.float32)

    def scores(self, features: Tensor, words: Tensor) -> Tensor:
        logits, own = self._graph().forward(features), self.offsets.index_select(0, words)
        if self.spelling is not None:
            spelt = self._spellings[words.numpy()]
            own = own + F.embedding_bag(
                torch.from_numpy(spelt.indices),
                self.spelling,
                torch.from_numpy(spelt.indptr[:-1]),
                mode="sum",
                per_sample_weights=torch.from_numpy(spelt.data),
            )
        return (logits + own @ self._spread.T).sigmoid()

    @torch.no_grad()
    def export(self) -> tuple[Graph, Tensor, Tensor | None]:
        spelling = None if self.spelling is None else self.spelling @ self._spread.T
        return self._graph().to("cpu", torch.float64), self.offsets @ self._spread.T, spelling

    def _graph(self) -> Graph:
        first, first_bias, last, last_bias = self.shared
        weight = first @ self._frame.T
        hidden = Linear(weight, first_bias - weight @ self._mean)
        output = Linear(self._spread @ last, self._spread @ last_bias)
        return Graph.chain(self._mean.shape, [hidden, ReLU(), output])


def _whitening(sample: Tensor) -> tuple[Tensor, Tensor]:
    """The mean, and a matrix that gives every direction about the same spread, of 1."""
    mean = sample.mean(dim=0)
    variances, axes = torch.linalg.eigh((sample - mean).T @ (sample - mean) / len(sample))
    if not variances.sum().sqrt() > 1e-4 * mean.norm():
        # To an encoder that knows no emoji, say, all are one. The offsets still tell them apart.
        return mean.float(), torch.zeros_like(axes).float()
    # The floor keeps a direction that hardly varies from making the head steep.
    floored = variances.clamp(min=0) + 0.1 * variances.mean()
    return mean.float(), (axes / (floored * (variances / floored).mean()).sqrt()).float()


def _batches(count: int, random: np.random.Generator) -> Iterator[np.ndarray]:
    while True:
        yield from np.array_split(random.permutation(count), math.ceil(count / BATCH))
