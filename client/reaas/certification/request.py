"""A certification's data, encoder and head, opened and checked against one another."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reaas import schemas
from reaas.certification.advice import encoder_to_pull
from reaas.certification.choosing import find_candidates, methods_asked_for, without_idle_flags
from reaas.certification.digests import classifier_digest, data_digest, input_digests
from reaas.certification.labels import label_notes, suspect_classes, training_classes
from reaas.certification.method import Estimate, Method
from reaas.certification.methods import offered_methods
from reaas.certification.options import AUTO, USUAL_SPLIT, CertifyOptions
from reaas.certification.outcome import SUMMARY_FILE
from reaas.certification.purchases import Provider
from reaas.certification.requirements import check_requirements
from reaas.certification.threats import THREATS
from reaas.data import Dataset, Source, open_dataset
from reaas.data.labels import without_hidden_labels
from reaas.data.preparing import hold_out, overlap_notes, resized
from reaas.errors import OptionError, ReaasError
from reaas.progress import Progress
from reaas.schemas.classifiers import HEAD_FILE

if TYPE_CHECKING:
    from reaas.certification.head import Head


@dataclass(frozen=True)
class CertifyRequest:
    options: CertifyOptions
    train: Dataset | None
    saved_head: "Head | None"
    test: Dataset
    candidates: list[Method]  # if there are several, trials choose one
    estimates: list[Estimate]  # one for each
    notes: list[str]  # said before anything is spent, and repeated in the report
    remarks: list[str]  # only said
    given: tuple[Dataset | None, Dataset]  # `train` and `test` before any resizing

    @cached_property
    def test_digests(self) -> list[str]:
        return input_digests(self.given[1])

    def sources(self) -> dict[str, object]:
        """The `data` of summary.json: names and digests, and how one set was split."""
        is_split = self.options.data is not None
        return {
            "train": None if self.train is None else self.train.name,
            "test": self.test.name,
            "split": float(self.options.split or USUAL_SPLIT) if is_split else None,
            "seed": int(self.options.seed or 0) if is_split else None,
            "train_digest": self._train_digest(),
            "test_digest": data_digest(self.test_digests, self.test.labels),
        }

    def _train_digest(self) -> str | None:
        """A saved head has that of the run which trained it, if its summary lies beside it."""
        if (train := self.given[0]) is not None:
            return data_digest(input_digests(train), train.labels)
        earlier = saved_summary(folder := Path(self.options.head_from or ""))
        is_its_own = earlier.get("classifier_digest") == classifier_digest(
            folder, self.candidates[0]
        )
        return earlier["data"]["train_digest"] if is_its_own else None

    def announce(self, progress: Progress) -> None:
        for line in (*self.remarks, *self.notes):
            progress.say(line)


def open_request(
    client: Provider,
    train: Source,
    test: Source,
    options: CertifyOptions,
    methods: Sequence[type[Method]] = (),
) -> CertifyRequest:
    """`methods` are by default those that `reaas certify` offers."""
    methods = methods or offered_methods()
    options = without_idle_flags(methods, options)
    trained, tested = open_data(train, test, options, client.progress)
    saved = None
    if trained is None:
        saved, method = _saved_method(client, methods, options, tested.modality)
        candidates, classes, remarks = [method], set(saved.classes), list[str]()
    else:
        classes = training_classes(trained, tested)
        sized = resized(trained, options.resize)
        candidates, remarks = new_methods(client, methods, options, sized)
        remarks += encoder_to_pull(client, candidates[0])
    options = candidates[0].run
    tested, notes = without_hidden_labels(tested, classes)
    check_requirements(options.requirements, tested.labels)
    given = trained, tested
    notes += label_notes(classes, tested, must_overlap=saved is None)
    if trained is not None:
        notes += suspect_classes(trained.labels or [])
        notes += overlap_notes(trained, tested, client.progress)
        trained = resized(trained, options.resize)
    tested = resized(tested, options.resize)
    for encoder in {method.encoder.name: method.encoder for method in candidates}.values():
        notes += [f"Warning for {encoder.name}: {warning}" for warning in encoder.warnings]
        if encoder.terms:
            remarks.append(f"The terms of {encoder.name}: {encoder.terms}")
    if options.radius is not None and (shortfall := candidates[0].threat.shortfall):
        notes.append(shortfall)
    has_plain_head = saved is None or saved.plain is not None
    estimates = [_estimate(method, trained, tested, has_plain_head) for method in candidates]
    notes += dict.fromkeys(warning for estimate in estimates for warning in estimate.warnings)
    remarks += dict.fromkeys(line for estimate in estimates for line in estimate.forecasts)
    return CertifyRequest(
        options, trained, saved, tested, candidates, estimates, notes, remarks, given
    )


def _estimate(
    method: Method, train: Dataset | None, test: Dataset, has_plain_head: bool
) -> Estimate:
    own, each = method.estimate(train, test), method.plain_queries if has_plain_head else 0
    training, tests = each * len(train or ()), each * len(test)
    return replace(
        own,
        training=own.training + training,
        test=own.test + tests,
        seconds=own.seconds + method.expected_seconds(method.plain_work, training + tests, test),
        expected=own.expected and own.expected + training + tests,
    )


def open_data(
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


def what_is_asked(
    methods: Sequence[type[Method]], options: CertifyOptions
) -> tuple[list[type[Method]], CertifyOptions]:
    """The methods that come into question, and the options with the threat and radius implied."""
    for declared in (method.declared for method in methods):
        if options.method_flags.keys() & declared.naming_the_threat:
            options = replace(options, threat=options.threat or declared.threats[0])
    methods = methods_asked_for(methods, options)
    threat = THREATS[options.threat or methods[0].declared.threats[0]]
    if options.radius is None and (options.threat or not threat.is_usual):
        options = replace(options, radius=threat.default_radius, is_default_radius=True)
    return methods, options


def new_methods(
    client: Provider, methods: Sequence[type[Method]], options: CertifyOptions, train: Dataset
) -> tuple[list[Method], list[str]]:
    """The candidates, and what to say of the choice."""
    methods, options = what_is_asked(methods, options)
    if not options.any_encoder:
        encoders = [client.encoder(options.encoder, train.modality)]
    else:
        encoders = [served for served in client.encoders() if served.modality == train.modality]
        encoders.sort(key=lambda encoder: not encoder.default)
        if not encoders:
            raise ReaasError(f"the service has no {train.modality} encoder")
    candidates, passed_over = find_candidates(encoders, methods, options, train)
    remarks = [f"Passing over {name}: {reason}." for name, reason in passed_over.items()]
    if options.any_encoder and len(candidates) == 1:
        remarks.append(f"Going on with {candidates[0].encoder.name} by {candidates[0].name}.")
    return candidates, remarks


def _saved_method(
    client: Provider, methods: Sequence[type[Method]], options: CertifyOptions, modality: str
) -> tuple["Head", Method]:
    from reaas.certification.head import read_head

    folder = Path(options.head_from or "")
    if not (folder / HEAD_FILE).is_file():
        raise ReaasError(f"{folder} has no {HEAD_FILE}; --from takes the --out of an earlier run")
    by_name = {name: method for method in methods for name in method.declared.names}
    head = read_head(folder / HEAD_FILE, by_name)
    method, encoder = by_name[head.certifier], _encoder_of(client, head, options, modality)
    if obstacle := method.obstacle(encoder, head.certifier):
        raise ReaasError(obstacle)
    threat = method.threat_on(encoder)
    if options.threat not in (None, threat.name):
        raise OptionError("threat", f"is {options.threat}, and the saved head is for {threat.name}")
    head = method.adopt(head)
    radius = options.radius or (None if threat.is_usual else head.settings["radius"])
    resize = options.resize or saved_summary(folder).get("resize")
    options = replace(options, radius=radius, resize=resize)
    return head, method(encoder, options, head.certifier, head.settings)


def saved_summary(folder: Path) -> dict[str, Any]:
    try:
        return json.loads((folder / SUMMARY_FILE).read_bytes())
    except FileNotFoundError:
        return {}
    except ValueError:
        raise ReaasError(f"{folder / SUMMARY_FILE} is damaged") from None


def _encoder_of(
    client: Provider, head: "Head", options: CertifyOptions, modality: str
) -> schemas.Encoder:
    digest = head.encoder_digest
    if options.encoder not in (None, AUTO):
        if (named := client.encoder(options.encoder, modality)).digest != digest:
            raise ReaasError(f"the saved head was trained on encoder {digest}, not {named.name}")
        return named
    if all(encoder.digest != digest for encoder in client.encoders()):
        raise ReaasError(f"the saved head was trained on encoder {digest}, which is not served")
    return client.encoder(digest, modality)
