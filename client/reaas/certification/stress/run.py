"""Answering a sample again under each change, and writing down what happened."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from reaas.certification.answering import answer
from reaas.certification.classes import numbers_in_order
from reaas.certification.method import Estimate
from reaas.certification.options import CertifyOptions
from reaas.certification.outcome import Outcome
from reaas.certification.plan import Plan
from reaas.certification.purchases import TEST, Purchases, buying_session
from reaas.certification.report import REPORT_FILE, STRESS_FILE
from reaas.certification.request import CertifyRequest, open_request
from reaas.certification.stress.changes import IMAGE_CHANGES, Change, text_changes
from reaas.data import Dataset, RawInput, Source, open_dataset, to_pixels
from reaas.data.dataset import one_by_one
from reaas.errors import DataError, InputError
from reaas.report.page import rendered
from reaas.sdk.client import Client
from reaas.sdk.results import write_csv

_COLUMNS = ["change", "strength", "class", "count", "right", "declined", "wrong"]
_NO_CHANGE = Change("none", "", (0,), lambda original, strength, random: original)
_FRIENDLY = ("thanks", "see", "you", "later", "love", "home")  # where there is no other class
_SECTION = re.compile(r'<section id="stress".*?</section>\n', re.DOTALL)
_BEFORE = '<section id="examples">'


@dataclass
class Tried:
    """One change at one strength."""

    change: Change
    strength: float
    counts: Counter[tuple[str, str]]  # by class, and by right, declined or wrong
    covered: int = 0  # inputs whose certificate rules this change out
    broken: list[str] = field(default_factory=list)  # the ids of those that got another label

    def total(self, ending: str) -> int:
        return sum(count for (_, own), count in self.counts.items() if own == ending)


class Stress:
    """The classifier in `folder`, and a sample of the inputs in `test` that can be read."""

    def __init__(self, client: Client, folder: Path, test: Source, limit: int, seed: int) -> None:
        self._client, self._folder, self._seed = client, folder, seed
        data = open_dataset(test, split="test", progress=client.progress)
        data.required_labels("the test data")
        sample = data.sample(limit, self._seed)
        self.request: CertifyRequest = open_request(
            client, None, sample, CertifyOptions(head_from=folder)
        )
        self._raws = list(self.request.test)
        readable = [place for place, raw in enumerate(self._raws) if _content(raw) is not None]
        if not readable or self.request.test.labels is None:
            raise DataError("no labelled test input can be read")
        self._raws = [self._raws[place] for place in readable]
        self.sample = self.request.test.select(readable)
        self._labels = self.sample.labels or []
        self._changes = {label: self._changes_of(label) for label in set(self._labels)}

    def plan(self) -> Plan:
        """Changed texts bring new words, so they are counted. Changed images all cost the same."""
        method, steps = self.request.candidates[0], list(self._steps())
        if self.sample.modality == "text":
            texts = [text for step in steps for text in self._changed(*step)]
            whole = method.estimate(None, open_dataset(texts))
        else:
            one = self.request.estimates[0]
            expected = one.expected and len(steps) * one.expected
            whole = Estimate(0, len(steps) * one.test, len(steps) * one.seconds, expected)
        quotas = self._client.account().quotas
        return Plan(whole, 0, whole.expected or whole.queries, whole.seconds, quotas)

    def run(self) -> tuple[list[Tried], int]:
        """Return what each change did, and the queries spent. It resumes if interrupted."""
        method, head = self.request.candidates[0], self.request.saved_head
        assert head is not None
        found, queries, unchanged = list[Tried](), 0, None
        with buying_session(self._client, self._folder / "stress") as session:
            if not session.journal.entries:
                self.plan().check_quota()
            for number, strength in self._steps():
                change = self._changes[self._labels[0]][number]
                session.progress.say(f"Trying {change.name} {strength:g} {change.unit}".strip())
                changed = self._changed(number, strength)
                purchases = Purchases(session, method.encoder, TEST)
                outcome = answer(method, purchases, head, changed)
                queries, unchanged = queries + purchases.spent.total(), unchanged or outcome
                found.append(self._judged(change, strength, unchanged, outcome, head.settings))
            self._write(found)
        return found, queries

    def _changes_of(self, label: str) -> list[Change]:
        if self.sample.modality == "image":
            return [_NO_CHANGE, *IMAGE_CHANGES]
        others = (raw for raw, own in zip(self._raws, self._labels, strict=True) if own != label)
        words = [word for text in others for word in str(text).split()]
        return [_NO_CHANGE, *text_changes(words or _FRIENDLY)]

    def _steps(self) -> Iterator[tuple[int, float]]:
        for number, change in enumerate(self._changes[self._labels[0]]):
            yield from ((number, strength) for strength in change.strengths)

    def _changed(self, number: int, strength: float) -> Dataset:
        def load(position: int) -> RawInput:
            change = self._changes[self._labels[position]][number]
            if change is _NO_CHANGE:
                return self._raws[position]
            random = np.random.default_rng([self._seed, number, position])
            changed = change.apply(_content(self._raws[position]), strength, random)
            if isinstance(changed, str):
                return changed
            pixels = changed.clip(0, 1)
            return pixels.astype("f4") if change.is_subtle else np.rint(255 * pixels).astype("u1")

        return replace(self.sample, read=one_by_one(load))

    def _judged(
        self, change: Change, strength: float, before: Outcome, after: Outcome, settings: Any
    ) -> Tried:
        endings = np.select([after.counted, after.mistaken], ["right", "wrong"], "declined")
        tried = Tried(change, strength, Counter(zip(self._labels, endings.tolist(), strict=True)))
        for position, changed in enumerate(after.test):
            if (label := before.predictions[position]) is None or change is _NO_CHANGE:
                continue
            original = _content(self._raws[position])
            size = before.threat.distance(original, _content(changed), label, settings)
            if before.threat.covers(before.radii[position], size):
                tried.covered += 1
                if after.predictions[position] not in (None, label):
                    tried.broken.append(self.sample.ids[position])
        return tried

    def _write(self, found: list[Tried]) -> None:
        sizes = Counter(self._labels)
        records = (
            {
                "change": tried.change.name,
                "strength": tried.strength,
                "class": name,
                "count": sizes[name],
            }
            | {ending: tried.counts[name, ending] for ending in _COLUMNS[-3:]}
            for tried in found
            for name in sorted(sizes, key=numbers_in_order)
        )
        write_csv(self._folder / STRESS_FILE, _COLUMNS, records)
        if (report := self._folder / REPORT_FILE).exists():
            section = rendered(
                "stress/section.html", found=found, sample=self.sample, seed=self._seed
            )
            page = _SECTION.sub("", report.read_text(encoding="utf-8"))
            page = page.replace(_BEFORE, f"{section.strip()}\n{_BEFORE}", 1)
            report.write_text(page, encoding="utf-8", errors="backslashreplace")


def _content(raw: RawInput) -> Any:
    """A text, or pixels in [0, 1]. None if it cannot be read."""
    if isinstance(raw, str):
        return raw
    try:
        pixels = to_pixels(raw)
    except InputError:
        return None
    return pixels / 255 if pixels.dtype == np.uint8 else pixels.astype(np.float64)
