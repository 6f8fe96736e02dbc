"""The answers to one request, in the order of its inputs, and the encoder that they are of."""

import csv
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from reaas.data import as_cell
from reaas.errors import NoAnswer, ReaasError

_NAMED_FAILURES = 10


@dataclass
class Results:
    """For each input its `values`, or an entry in `errors`, or neither if it was skipped."""

    ids: list[str]
    values: list[dict[str, Any]]
    errors: dict[int, str] = field(default_factory=dict)
    features: np.ndarray | None = None  # float32, with a row of NaN for an input not answered
    queries: int = 0
    samples: list[np.ndarray | None] | None = None  # per input: float32, draws or views x dimension
    rows_name: str = "samples"  # of those, in a saved file

    @property
    def views(self) -> list[np.ndarray | None] | None:
        return self.samples

    @classmethod
    def blank(cls, ids: list[str]) -> "Results":
        return cls(list(ids), [{} for _ in ids])

    def insert(self, positions: list[int], part: "Results") -> None:
        for position, values in zip(positions, part.values, strict=True):
            self.values[position] = values
        self.errors |= {positions[index]: message for index, message in part.errors.items()}
        self.queries += part.queries
        if part.samples is not None:
            self.samples = self.samples or [None] * len(self.ids)
            for position, draws in zip(positions, part.samples, strict=True):
                self.samples[position] = draws
        if positions == [*range(len(self.ids))]:
            self.features = part.features  # spares a copy of what may be gigabytes
        elif part.features is not None:
            if self.features is None:
                self.features = np.full((len(self.ids), part.features.shape[1]), np.nan, np.float32)
            self.features[positions] = part.features

    def select(self, positions: list[int]) -> "Results":
        errors = {new: self.errors[old] for new, old in enumerate(positions) if old in self.errors}
        features = None if self.features is None else self.features[positions]
        ids, values = [self.ids[i] for i in positions], [self.values[i] for i in positions]
        samples = None if self.samples is None else [self.samples[i] for i in positions]
        return Results(ids, values, errors, features, samples=samples, rows_name=self.rows_name)

    def column(self, name: str) -> np.ndarray:
        """Return one number an input, such as its `radius`, and NaN where it has none."""
        return np.array([values.get(name) for values in self.values], dtype=np.float64)

    def require_features(self) -> np.ndarray:
        self.require_an_answer()
        if self.features is None:
            raise ReaasError("these results have no features")
        return self.features

    def require_an_answer(self) -> None:
        if self.errors and len(self.errors) == len(self.ids):
            raise NoAnswer(f"no input could be answered; {self.failures()[0]}", self.errors)

    def failures(self) -> list[str]:
        """Return a line that names each of the first few inputs that failed."""
        failed = sorted(self.errors)
        lines = [f"input {self.ids[i]!r}: {self.errors[i]}" for i in failed[:_NAMED_FAILURES]]
        others = len(failed) - len(lines)
        return [*lines, f"and {others:,} more inputs failed"] if others else lines

    def save(self, path: str | Path) -> None:
        """Write an .npz, a .csv or a .jsonl file, whole or not at all."""
        path = Path(path)
        check_results_path(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.draft")
        _WRITERS[path.suffix.lower()](self, draft)
        draft.replace(path)


def check_results_path(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS or path.is_dir():
        raise ReaasError(f"{path} must be a file that ends in {', '.join(_WRITERS)}")


def _value_names(results: Results) -> list[str]:
    return list(dict.fromkeys(name for values in results.values for name in values))


def _write_npz(results: Results, path: Path) -> None:
    failed = sorted(results.errors)
    arrays: dict[str, Any] = {
        "ids": np.array(results.ids),
        "error_index": np.array(failed, dtype=np.int64),
        "error_message": np.array([results.errors[i] for i in failed], dtype=str),
    }
    if results.features is not None:
        arrays["features"] = results.features
    if results.samples is not None:
        drawn = [draws for draws in results.samples if draws is not None]
        arrays[results.rows_name] = np.concatenate(drawn) if drawn else np.zeros((0, 0), np.float32)
        counts = [0 if draws is None else len(draws) for draws in results.samples]
        arrays["offsets"] = np.cumsum([0, *counts[:-1]], dtype=np.int64)
    for name in _value_names(results):
        column = [values.get(name) for values in results.values]
        is_numeric = all(isinstance(value, int | float | None) for value in column)
        arrays[name] = results.column(name) if is_numeric else np.array([*map(_text, column)])
    with path.open("wb") as file:
        np.savez(file, **arrays)


def _write_csv(results: Results, path: Path) -> None:
    vectors = [
        name for name in ("features", results.rows_name) if getattr(results, name) is not None
    ]
    names = ["id", *_value_names(results), *vectors, "error"]
    write_csv(path, names, (_record(results, i) for i in range(len(results.ids))))


def _write_json_lines(results: Results, path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(_record(results, i)) + "\n" for i in range(len(results.ids)))


def write_csv(path: Path, names: list[str], records: Any) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(names)
        for record in records:
            cells = (record.get(name) for name in names)
            writer.writerow(as_cell(c) if isinstance(c, str) else _text(c) for c in cells)


def _record(results: Results, position: int) -> dict[str, Any]:
    record = {"id": results.ids[position], **results.values[position]}
    if position in results.errors:
        record["error"] = results.errors[position]
    elif results.features is not None and not np.isnan(results.features[position, 0]):
        record["features"] = results.features[position].tolist()
    elif results.samples and (draws := results.samples[position]) is not None:
        record[results.rows_name] = draws.tolist()
    return record


def _text(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value)


_WRITERS = {".npz": _write_npz, ".csv": _write_csv, ".jsonl": _write_json_lines}


class EncoderArray(np.ndarray):
    """Features or feature radii. Slices, copies and arithmetic keep the digest; files do not."""

    encoder_digest: str | None = None

    def __array_finalize__(self, source: object) -> None:
        self.encoder_digest = origin_of(source)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else from_encoder(array, self.encoder_digest)

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __reduce__(self) -> Any:
        return np.asarray(self).__reduce__()  # a pickle opens without this package


def from_encoder(array: np.ndarray, digest: str | None) -> np.ndarray:
    if digest is None:
        return array
    marked = array.view(EncoderArray)
    marked.encoder_digest = digest
    return marked


def origin_of(values: object) -> str | None:
    return values.encoder_digest if isinstance(values, EncoderArray) else None
