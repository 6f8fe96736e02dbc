"""A certification's data, encoder and head, opened and checked against one another."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from reaas import schemas
from reaas.certification.choosing import find_candidates
from reaas.certification.labels import label_notes, suspect_classes, training_classes
from reaas.certification.methods import CERTIFIERS
from reaas.certification.methods.certifier import HEAD_FILE, Certifier
from reaas.certification.methods.options import AUTO, USUAL_SPLIT, CertifyOptions
from reaas.certification.outcome import SUMMARY_FILE
from reaas.data import Dataset, Source, open_dataset
from reaas.data.holdout import hold_out
from reaas.data.labels import without_hidden_labels
from reaas.data.overlap import overlap_notes
from reaas.data.resizing import resized
from reaas.errors import ReaasError
from reaas.progress import Progress
from reaas.sdk.client import Client

if TYPE_CHECKING:
    from reaas.certification.heads import Head


@dataclass(frozen=True)
class CertifyRequest:
    options: CertifyOptions
    train: Dataset | None
    saved_head: "Head | None"
    test: Dataset
    candidates: list[Certifier]  # if there are several, trials choose one
    resize: int | None
    notes: list[str]

    def sources(self) -> dict[str, object]:
        """The `data` of summary.json: the names, and how one set was split."""
        is_split = self.options.data is not None
        return {
            "train": None if self.train is None else self.train.name,
            "test": self.test.name,
            "split": float(self.options.split or USUAL_SPLIT) if is_split else None,
            "seed": int(self.options.seed or 0) if is_split else None,
        }


def open_request(
    client: Client,
    train: Source,
    test: Source,
    options: CertifyOptions,
    certifiers: Sequence[type[Certifier]] = CERTIFIERS,
) -> CertifyRequest:
    trained, tested = _open_data(train, test, options, client.progress)
    saved, resize = None, options.resize
    if options.head_from is None:
        assert trained is not None
        classes = training_classes(trained, tested)
        encoders = _encoders(client, options, tested.modality)
        sized = resized(trained, resize)
        candidates = find_candidates(encoders, certifiers, options, options.certifier, sized)
    else:
        saved, saved_resize = _load_saved(Path(options.head_from), certifiers)
        classes, resize = set(saved.classes), resize or saved_resize
        encoders = [_encoder_of(client, saved, options, tested.modality)]
        candidates = find_candidates(encoders, certifiers, options, saved.certifier)
        candidates[0].restore(Path(options.head_from), saved)
    tested, notes = without_hidden_labels(tested, classes)
    notes += label_notes(classes, tested, must_overlap=saved is None)
    if trained is not None:
        notes += suspect_classes(trained.labels or [])
        notes += overlap_notes(trained, tested, client.progress)
        trained = resized(trained, resize)
    for encoder in {it.encoder.name: it.encoder for it in candidates}.values():
        notes += [f"Warning for {encoder.name}: {warning}" for warning in encoder.warnings]
    if options.any_encoder and saved is None and len(candidates) == 1:
        only = f"{candidates[0].encoder.name} by {candidates[0].name}"
        notes.append(f"Going on with {only}: nothing else that is served suits this run.")
    if options.radius is not None and (shortfall := candidates[0].threat.shortfall):
        notes.append(shortfall)
    tested = resized(tested, resize)
    notes += dict.fromkeys(note for it in candidates for note in it.prepare(trained, tested))
    return CertifyRequest(options, trained, saved, tested, candidates, resize, notes)


def _open_data(
    train: Source, test: Source, options: CertifyOptions, progress: Progress
) -> tuple[Dataset | None, Dataset]:
    if options.data is not None:
        if train is not None or test is not None or options.head_from is not None:
            raise ReaasError("--data takes the place of --train and --test, and of --from")
        data, seed = open_dataset(options.data, progress=progress), options.seed or 0
        trained, tested = hold_out(data, options.split or USUAL_SPLIT, seed)
        progress.say(f"Split within each class: {len(trained):,} to train, {len(tested):,} to test")
        # A folder is in the order of its classes, so its first few would be of one class.
        return trained, tested.sample(options.limit, abs(seed))
    if test is None:
        raise ReaasError("give the data to certify with --test, or all of the data with --data")
    if (train is None) == (options.head_from is None):
        raise ReaasError("give either --train, to train a head, or --from, to use a saved one")
    tested = open_dataset(test, split="test", progress=progress).first(options.limit)
    if train is None:
        return None, tested
    return open_dataset(train, split="train", progress=progress), tested


def _encoders(client: Client, options: CertifyOptions, modality: str) -> list[schemas.Encoder]:
    if not options.any_encoder:
        return [client.encoder(options.encoder, modality)]
    served = [encoder for encoder in client.encoders() if encoder.modality == modality]
    if not served:
        raise ReaasError(f"the service has no {modality} encoder")
    return sorted(served, key=lambda encoder: not encoder.default)


def _load_saved(folder: Path, certifiers: Sequence[type[Certifier]]) -> tuple["Head", int | None]:
    from reaas.certification.heads import load_head

    if not (folder / HEAD_FILE).is_file():
        raise ReaasError(f"{folder} has no {HEAD_FILE}; --from takes the --out of an earlier run")
    try:
        resize = json.loads((folder / SUMMARY_FILE).read_bytes()).get("resize")
    except FileNotFoundError:
        resize = None
    except ValueError:
        raise ReaasError(f"{folder / SUMMARY_FILE} is damaged") from None
    names = [name for certifier in certifiers for name in certifier.names]
    return load_head(folder / HEAD_FILE, certifiers=names), resize


def _encoder_of(
    client: Client, head: "Head", options: CertifyOptions, modality: str
) -> schemas.Encoder:
    digest = head.encoder_digest
    if options.encoder not in (None, AUTO):
        if (named := client.encoder(options.encoder, modality)).digest != digest:
            raise ReaasError(f"the saved head was trained on encoder {digest}, not {named.name}")
        return named
    if all(encoder.digest != digest for encoder in client.encoders()):
        raise ReaasError(f"the saved head was trained on encoder {digest}, which is not served")
    return client.encoder(digest, modality)
