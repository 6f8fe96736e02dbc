"""Training rows whose labels are in doubt. They are listed, and never dropped."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from reaas.certification.answering import LeftOut
from reaas.data import Dataset
from reaas.data.preparing import conflicting_copies
from reaas.sdk.results import write_csv

SUSPECTS_FILE = "suspects.csv"
_SHOWN = {"image": 12, "text": 6}


@dataclass(frozen=True)
class Suspects:
    """A row's doubt is how far a plain head that left it out prefers another class to its label.

    It is near 1 for a plain mistake, and near -1 for a row that is just like others of its class.
    """

    data: Dataset
    positions: np.ndarray  # the most doubtful first
    likelier: list[str]  # for each, the best class other than its label
    doubts: np.ndarray
    copies: list[list[int]]  # the positions of each input that has several labels

    @classmethod
    def of(cls, data: Dataset, classes: list[str], left_out: LeftOut) -> Self:
        rows, others = np.arange(len(left_out.targets)), left_out.scores.copy()
        others[rows, left_out.targets] = -np.inf
        doubts = others.max(axis=1) - left_out.scores[rows, left_out.targets]
        order = np.argsort(-doubts, kind="stable")
        likelier = [classes[number] for number in others.argmax(axis=1)[order]]
        copies = conflicting_copies(data)
        return cls(data, left_out.positions[order], likelier, doubts[order], copies)

    @property
    def count(self) -> int:
        """Of the rows that look more like another class."""
        return int((self.doubts > 0).sum())

    def rows(self) -> Iterator[dict[str, Any]]:
        """Those rows, and then any other that has a copy with another label."""
        labels = self.data.required_labels()
        copied = {position for group in self.copies for position in group}
        ranked = zip(self.positions.tolist(), self.likelier, self.doubts.tolist(), strict=True)
        for position, likelier, doubt in ranked:
            if doubt > 0 or position in copied:
                own = {"position": position, "id": self.data.ids[position]}
                yield own | {"label": labels[position], "likelier": likelier, "doubt": doubt}

    def save(self, out: Path) -> None:
        rounded = (row | {"doubt": round(row["doubt"], 4)} for row in self.rows())
        write_csv(out / SUSPECTS_FILE, ["id", "label", "likelier", "doubt"], rounded)

    def shown(self) -> dict[str, list[dict[str, Any]]]:
        """For the report: the most doubtful rows, and the first inputs with several labels."""
        most, labels = _SHOWN[self.data.modality], self.data.required_labels()
        doubtful = [*self.rows()][: min(most, self.count)]
        copied = [
            {
                "position": group[0],
                "id": self.data.ids[group[0]],
                "copies": len(group),
                "labels": sorted({labels[position] for position in group}),
            }
            for group in self.copies[: most // 2]
        ]
        positions = sorted({row["position"] for row in doubtful + copied})
        inputs = dict(zip(positions, self.data.select(positions), strict=True))
        for row in doubtful + copied:
            row["shown"] = inputs[row["position"]]
        return {"doubtful": doubtful, "copied": copied}
