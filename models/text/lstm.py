"""The paper's encoder: an LSTM, the mean of its hidden states, and a linear layer."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from models.encoder import EncoderError
from models.text.encoder import (
    Movement,
    Rows,
    Substitutions,
    TextEncoder,
    box_radius,
    largest_by_owner,
    worst_totals,
)
from models.text.lstm_bounds import Cell, Interval, linear_upper_bound, sum_errors, trace_intervals
from reaas.bounds.norms import lengths
from reaas.bounds.rounding import UNIT

WORDS_PER_PASS = 8192


class LstmEncoder(TextEncoder):
    architecture = "lstm"
    method = "crown"
    costs = (1.5e-3, 2e-2)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.cell = Cell(*(self.weights[name].double() for name in Cell._fields))
        self.output_weight = self.weights["output_weight"].double()
        width, size = self.vectors.shape[1], self.output_weight.shape[-1]
        shapes = [(4 * size, width), (4 * size, size), (4 * size,), (self.dimension, size)]
        if [part.shape for part in (*self.cell, self.output_weight)] != shapes:
            raise EncoderError("the shapes of the LSTM's weights do not fit together")
        self._words = word_intervals(self.vectors, self.substitutions)
        self._moves = self.substitutions.moves(self.vectors)
        self._errors = sum_errors(self.cell, self.vectors)
        self._longest = float(lengths(self.output_weight.abs().sum(dim=1)))

    @property
    def dimension(self) -> int:
        return len(self.weights["output_weight"])

    def encode(self, texts: Sequence[Rows]) -> np.ndarray:
        features = self.vectors.new_zeros(len(texts), self.dimension)
        for group in _groups(texts):
            features[group] = self._mean(*padded([texts[each] for each in group]))
        return features.numpy()

    def bound_movement(self, texts: Sequence[Rows]) -> list[Movement]:
        empty = np.zeros(self.dimension), np.zeros(0)
        bounds: dict[int, Movement] = {}
        for group in _groups(texts):
            bounds.update(zip(group, self._bound([texts[each] for each in group]), strict=True))
        return [bounds.get(position, empty) for position in range(len(texts))]

    def error(self, words: int) -> float:
        """Of the mean and the last layer. The bounds themselves allow for the errors before."""
        return UNIT * (words + self.output_weight.shape[1] + 8) * self._longest

    def _mean(self, rows: Tensor, present: Tensor) -> Tensor:
        hidden = hidden_states(self.cell, self.vectors[rows])
        return (hidden * present[..., None]).sum(0) @ self.output_weight.T / present.sum(0)[:, None]

    def _bound(self, texts: Sequence[Rows]) -> Iterator[Movement]:
        """Algorithm 2. Its linear bounds do not depend on r, so one pass replaces the search."""
        rows, present = padded(texts)
        features = self._mean(rows, present)
        shares = present.double() / present.sum(0)
        words = Interval(*(end[rows] for end in self._words))
        trace = trace_intervals(self.cell, words, self._errors)
        forms = torch.cat([self.output_weight, -self.output_weight])
        slopes, constants = linear_upper_bound(self.cell, trace, forms, shares, self._errors)

        centres = torch.cat([features, -features], 1)
        slack = constants + torch.einsum("tbfe,tbe->bf", slopes, self.vectors[rows]) - centres
        lower, upper = ((end * shares[..., None]).sum(0) for end in trace.hidden)
        interval_reach = upper @ forms.clamp(min=0).T + lower @ forms.clamp(max=0).T - centres
        for column, text in enumerate(texts):
            harm = self._harm(rows[: len(text), column], slopes[:, column])
            reach = slack[column].numpy() + worst_totals(harm.numpy())
            reach = np.minimum(reach, interval_reach[column].numpy()).clip(min=0)
            yield features[column].numpy(), box_radius(reach)

    def _harm(self, rows: Tensor, slopes: Tensor) -> Tensor:
        """The most that replacing each replaceable word adds to each linear bound."""
        positions, pairs = self.substitutions.within(rows)
        added = (slopes[positions] @ self._moves[pairs, :, None]).squeeze(-1)
        return largest_by_owner(added, positions, len(rows))[self.substitutions.counts[rows] > 0]


def hidden_states(cell: Cell, words: Tensor) -> Tensor:
    hidden = memory = words.new_zeros(words.shape[1], cell.hidden_weight.shape[1])
    states = []
    for sums in words @ cell.input_weight.T + cell.bias:
        enter, keep, candidate, show = sums.addmm(hidden, cell.hidden_weight.T).chunk(4, -1)
        memory = keep.sigmoid() * memory + enter.sigmoid() * candidate.tanh()
        hidden = show.sigmoid() * memory.tanh()
        states.append(hidden)
    return torch.stack(states)


def word_intervals(vectors: Tensor, substitutions: Substitutions) -> Interval:
    """For each word, the box around its vector and those of its synonyms."""
    moves = substitutions.moves(vectors)
    return Interval(vectors - substitutions.worst(-moves), vectors + substitutions.worst(moves))


def padded(texts: Sequence[Rows]) -> tuple[Tensor, Tensor]:
    """Rows as (time, text), and which of them are words and not padding."""
    rows = pad_sequence([torch.tensor(text, dtype=torch.long) for text in texts], padding_value=-1)
    return rows.clamp(min=0), rows >= 0


def _groups(texts: Sequence[Rows]) -> Iterator[list[int]]:
    """The positions of the texts that have words, in groups of similar length and bounded size."""
    order = sorted((i for i, text in enumerate(texts) if text), key=lambda i: -len(texts[i]))
    start = 0
    while start < len(order):
        count = max(1, WORDS_PER_PASS // len(texts[order[start]]))
        yield order[start : start + count]
        start += count
