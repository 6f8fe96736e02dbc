"""A certification's data, encoder and head, opened and checked against one another."""

import json
import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from reaas import schemas
from reaas.certification.options import AUTO, Options
from reaas.client import Client
from reaas.data import Dataset, Source, open_dataset
from reaas.data.resizing import resized
from reaas.errors import DataError, ReaasError

if TYPE_CHECKING:
    from reaas.heads import Head

HEAD_FILE = "head.safetensors"
SUMMARY_FILE = "summary.json"


@dataclass(frozen=True)
class Request:
    options: Options
    train: Dataset | None
    saved_head: "Head | None"
    test: Dataset
    encoders: list[schemas.Encoder]  # several only for `--encoder auto`
    resize: int | None
    notes: list[str]

    @property
    def head_kind(self) -> str:
        if self.options.head is None and self.options.certifier in ("crown", "smoothing"):
            return "mlp"
        return self.options.head or ("linear" if self.test.modality == "text" else "lipschitz")


def open_request(client: Client, train: Source, test: Source, options: Options) -> Request:
    if test is None:
        raise ReaasError("give the data to certify with --test")
    if (train is None) == (options.head_from is None):
        raise ReaasError("give either --train, to train a head, or --from, to use a saved one")
    tested = open_dataset(test, split="test").first(options.limit)
    if options.attack and tested.modality != "image":
        raise ReaasError("--attack is for images")
    trained, saved, resize = None, None, options.resize
    if options.head_from is None:
        trained = open_dataset(train, split="train")
        classes = _training_classes(trained, tested)
        encoders = _candidates(client, options.encoder, tested.modality)
    else:
        saved, saved_resize = _load_saved(Path(options.head_from))
        classes, resize = set(saved.classes), resize or saved_resize
        encoders = [_encoder_of(client, saved, options, tested.modality)]
    usable = [encoder for encoder in encoders if options.method in (None, *encoder.methods)]
    if not usable:
        offered = f"{encoders[0].name} offers {', '.join(encoders[0].methods)}"
        raise ReaasError(f"there is no method {options.method!r}; {offered}")
    notes = _label_notes(classes, tested, must_overlap=saved is None)
    notes += _suspect_classes(trained.labels or []) if trained else []
    trained = None if trained is None else resized(trained, resize)
    return Request(options, trained, saved, resized(tested, resize), usable, resize, notes)


def _training_classes(train: Dataset, test: Dataset) -> set[str]:
    if train.modality != test.modality:
        raise DataError(f"the training data is {train.modality}s and the test {test.modality}s")
    if train.labels is None:
        raise DataError("the training data has no labels: give `labels`, or one folder a class")
    if len(classes := set(train.labels)) < 2:
        raise DataError(f"the training data has one class, {train.labels[0]!r}; a head needs two")
    return classes


def _label_notes(classes: set[str], test: Dataset, *, must_overlap: bool) -> list[str]:
    strangers = [label for label in test.labels or [] if label not in classes]
    if not strangers:
        return []
    new, known = _some(set(strangers)), _some(classes)
    if must_overlap and len(strangers) == len(test):
        raise DataError(f"no test label ({new}) is among the training labels ({known})")
    return [f"{len(strangers):,} test inputs count as wrong: the head never saw the label {new}."]


def _suspect_classes(labels: list[str]) -> list[str]:
    """A slip of the keyboard, or a spreadsheet's row of totals, makes a class of its own."""
    counts, spellings = Counter(labels), defaultdict(set)
    for label in counts:
        spellings[unicodedata.normalize("NFKC", label).casefold().rstrip(".")].add(label)
    alike = [group for group in spellings.values() if len(group) > 1]
    notes = [
        f"The labels {_some(group)} look alike, but are separate classes." for group in alike[:3]
    ]
    if lone := {label for label, count in counts.items() if count == 1}:
        notes.append(f"Only one training input has the label {_some(lone)}.")
    return notes


def _some(labels: set[str]) -> str:
    return ", ".join(map(repr, sorted(labels)[:5])) + ", ..." * (len(labels) > 5)


def _candidates(client: Client, name: str | None, modality: str) -> list[schemas.Encoder]:
    if name != AUTO:
        return [client.encoder(name, modality)]
    served = [encoder for encoder in client.encoders() if encoder.modality == modality]
    if not served:
        raise ReaasError(f"the service has no {modality} encoder")
    return sorted(served, key=lambda encoder: not encoder.default)


def _load_saved(folder: Path) -> tuple["Head", int | None]:
    from reaas.heads import load_head

    if not (folder / HEAD_FILE).is_file():
        raise ReaasError(f"{folder} has no {HEAD_FILE}; --from takes the --out of an earlier run")
    try:
        resize = json.loads((folder / SUMMARY_FILE).read_bytes()).get("resize")
    except FileNotFoundError:
        resize = None
    except ValueError:
        raise ReaasError(f"{folder / SUMMARY_FILE} is damaged") from None
    return load_head(folder / HEAD_FILE), resize


def _encoder_of(client: Client, head: "Head", options: Options, modality: str) -> schemas.Encoder:
    digest = head.encoder_digest
    if options.encoder not in (None, AUTO):
        if (named := client.encoder(options.encoder, modality)).digest != digest:
            raise ReaasError(f"the saved head was trained on encoder {digest}, not {named.name}")
        return named
    if all(encoder.digest != digest for encoder in client.encoders()):
        raise ReaasError(f"the saved head was trained on encoder {digest}, which is not served")
    return client.encoder(digest, modality)
