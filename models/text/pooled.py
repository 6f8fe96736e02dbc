"""The pooled encoder: a text's features are the mean of its words' vectors."""

from collections.abc import Sequence

import torch
from torch import Tensor

from models.text.encoder import Rows, TextEncoder, box_radius, worst_totals


class PooledEncoder(TextEncoder):
    """Replacements leave the number of words alone, so their effects simply add up."""

    architecture = "pooled"
    method = "direct"
    costs = (3e-4, 4e-4)

    def __post_init__(self) -> None:
        super().__post_init__()
        moves = self.substitutions.moves(self.vectors)
        # For each word: its longest move, then each feature's largest rise, then its largest fall.
        self._harm = self.substitutions.worst(
            torch.cat([moves.norm(dim=1, keepdim=True), moves, -moves], 1)
        )
        self._replaceable = self.substitutions.counts > 0

    @property
    def dimension(self) -> int:
        return self.vectors.shape[1]

    def encode(self, texts: Sequence[Rows]) -> Tensor:
        features = self.vectors.new_zeros(len(texts), self.dimension)
        for position, rows in enumerate(texts):
            features[position] = self._mean(torch.tensor(rows, dtype=torch.long))
        return features

    def bound_movement(self, texts: Sequence[Rows]) -> list[tuple[Tensor, Tensor]]:
        return [self._bound(torch.tensor(rows, dtype=torch.long)) for rows in texts]

    def _mean(self, rows: Tensor) -> Tensor:
        return self.vectors[rows].sum(0) / max(len(rows), 1)

    def _bound(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        totals = worst_totals(self._harm[rows[self._replaceable[rows]]]) / len(rows)
        # The box knows that a rise and a fall cancel; the lengths know that a move has one size.
        return self._mean(rows), torch.minimum(totals[:, 0], box_radius(totals[:, 1:]))
