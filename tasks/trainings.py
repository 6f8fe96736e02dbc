"""One step of a training: the pipeline, until it lacks a purchase or has written its report."""

import json
import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from db.catalog import classifiers
from db.queue import jobs, trainings
from db.queue.trainings import Ending, Step
from db.storage.encoder_files import stage_file
from db.storage.results import ResultPart
from kinds.planning import MOST_INPUTS
from kinds.synonyms import synonyms_in
from kinds.trainings import KEPT_FILES, Served, TrainingsKind, open_training
from reaas.certification.outcome import Outcome
from reaas.certification.pipeline import carry_out
from reaas.certification.report import Report
from reaas.errors import (
    LimitError,
    ReaasError,
    RequirementMissed,
    machine_fault,
    missed_requirements,
)
from reaas.progress import printable
from reaas.schemas import Encoder, TrainingRequest
from reaas.schemas.classifiers import HEAD_FILE
from reaas.schemas.requests import Synonyms
from tasks.answers import Meter
from tasks.replay import Paused, Replay
from tasks.turns import Turn
from tasks.workplace import LeaseLost, Workplace

MOST_STEPS = 500  # a run takes some dozens
COLD_SECONDS = 10.0  # not billed, of a step whose clock also counted imports or loading
_HEADS = "reaas.certification.head"


def take_step(place: Workplace, turn: Turn, device: str, checkpoint: Callable[[], None]) -> bool:
    """Says whether the step counted."""
    if turn.claim.chunk.start >= MOST_STEPS:
        raise ReaasError(f"the training has not ended after {MOST_STEPS} steps")
    if _HEADS not in sys.modules:  # torch's import is not the job's work
        place.loader.load(turn, _HEADS, partial(import_module, _HEADS))
    with tempfile.TemporaryDirectory(prefix="reaas-training-") as folder:
        runner = _Runner(place, turn, device, checkpoint, Path(folder))
        try:
            return runner.run()
        except LeaseLost as lost:
            lost.seconds = runner.billed_seconds
            raise
        except ReaasError as error:
            if machine_fault(error):
                raise
            return runner.fail(str(error))


class _Runner:
    def __init__(
        self, place: Workplace, turn: Turn, device: str, checkpoint: Callable[[], None], out: Path
    ) -> None:
        self._place, self._device, self._out = place, device, out
        self._job, self._chunk = turn.claim.job, turn.claim.chunk
        self._meter = Meter(place, turn, "cpu", is_first=False)
        longest = place.config.max_input_seconds

        def in_time() -> None:
            """Sooner than the deadline, which is a crash: that is free, and is tried again."""
            checkpoint()
            if turn.clock() > longest:
                raise LimitError(f"a fit took more than {longest:g} seconds, the limit: send less")

        self._replay = Replay(place, self._job, out / "journal", in_time, turn.cpu_clock)

    @property
    def billed_seconds(self) -> float:
        seconds = self._replay.new_seconds
        least = min(seconds, self._chunk.seconds)
        return max(seconds - COLD_SECONDS, least) if self._meter.is_cold else seconds

    def fail(self, error: str) -> bool:
        step = self._step({})
        return self._place.persist(trainings.fail_training, self._chunk, step, printable(error))

    def run(self) -> bool:
        place, job, replay = self._place, self._job, self._replay
        with place.database.reading() as connection:
            options = jobs.all_options(connection, job)
        if options is None or job.upload_id is None:  # it has just ended
            raise LeaseLost
        asked = TrainingRequest(**options["request"])
        listed = [Encoder(**described) for described in options["encoders"]]
        provider = Served(listed, replay.progress, self._look_up)
        test = replay.open_upload(asked.test_upload) if asked.test_upload else None
        request = open_training(asked, provider, replay.open_upload(job.upload_id), test)
        try:
            _, outcome, report = carry_out(provider, replay, request, self._out)
        except Paused as pause:
            step = self._step(replay.fitted)
            return place.persist(trainings.pause_training, self._chunk, step, pause.purchase)
        return self._host(asked.classifier, outcome, report)

    def _host(self, name: str, outcome: Outcome, report: Report) -> bool:
        finish, place = partial(self._finish, outcome, report), self._place
        if missed_requirements(report.summary):
            return finish(error=f"{RequirementMissed(report.summary)}; nothing is hosted")
        try:
            head = (self._out / HEAD_FILE).read_bytes()
            return finish(classifiers.stage_version(place.database, name, head, place.config))
        except ReaasError as refusal:
            if machine_fault(refusal):
                raise
            return finish(error=f"the report is written, but the head is not hosted: {refusal}")

    def _finish(
        self,
        outcome: Outcome,
        report: Report,
        version: classifiers.NewVersion | None = None,
        error: str | None = None,
    ) -> bool:
        place, out = self._place, self._out
        report.summary["hosted_as"] = version and version.name
        report.save(out)
        step = self._step({name: out / name for name in KEPT_FILES if (out / name).exists()})
        ending = Ending(
            _as_json(report.summary), _results(outcome), error and printable(error), version
        )
        return place.persist(trainings.finish_training, self._chunk, step, ending, place.config)

    def _step(self, paths: Mapping[str, Path]) -> Step:
        seconds, billed, database = self._replay.seconds, self.billed_seconds, self._place.database
        files = {name: stage_file(database, path.read_bytes()) for name, path in paths.items()}
        return Step(seconds, billed, files)

    def _look_up(self, text: str, digest: str) -> Synonyms:
        lexicon = self._place.encoders.get(digest, self._device).lexicon
        return synonyms_in(text, lexicon, self._place.config.max_words)


def _results(outcome: Outcome) -> list[ResultPart]:
    answer = ("id", *TrainingsKind.columns[outcome.test.modality])
    entries = (
        {name: row.get(name) for name in (("id", "label", "error") if row["error"] else answer)}
        for row in outcome.rows()
    )
    return [
        ResultPart(start, _as_json([*islice(entries, MOST_INPUTS)]))
        for start in range(0, len(outcome.test), MOST_INPUTS)
    ]


def _as_json(values: Any) -> Any:
    """With numpy's numbers as Python's, and null for any that JSON cannot hold."""
    return json.loads(json.dumps(values, default=np.generic.item), parse_constant=lambda _: None)
