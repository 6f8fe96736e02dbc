"""`certify` and `demo`: `reaas certify`, with a service that is started for that one run."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from inspect import signature, unwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reaas.certification.options import AUTO, CertifyOptions
from reaas.cli import certify as client_commands
from reaas.cli.table_flags import Command, read_data, reads_tables
from reaas.errors import ReaasError
from reaas.progress import Progress

if TYPE_CHECKING:
    from reaas.data import Dataset

ACCOUNT = "me"
# Beside the run's journal, which names the jobs in it.
SERVICE_FOLDER = "service.resume"
_SPLITS = {"train": "train", "test": "test", "data": None}
_TEST_DIGITS = 500
# The digits' strong contrast holds far beyond the radii that are usual at 8 x 8 pixels.
_DIGIT_RADII = (36 / 255, 0.25, 0.5)

_reaas_certify = unwrap(client_commands.certify)  # which takes data that is already open
_say = Progress(shown=True).say


def _with_its_flags(command: Command) -> Command:
    command.__signature__ = signature(_reaas_certify)  # type: ignore[attr-defined]
    return reads_tables(*_SPLITS)(command)


@_with_its_flags
def certify(**flags: Any) -> None:
    """`reaas certify` with nothing set up: pull the encoder, start a service, certify, and stop.

    The report goes to --out, or else to out/report.
    """
    _run(flags | {"out": flags["out"] or Path("out/report")})


@_with_its_flags
def demo(**flags: Any) -> None:
    """As `certify`, by default on scikit-learn's digits and into out/demo. It needs no hub."""
    if not any(flags[source] for source in _SPLITS):
        flags["train"], flags["test"] = _digits()
        flags["radii"] = flags["radii"] or _DIGIT_RADII
    if flags["out"] is None:
        flags |= {"out": Path("out/demo"), "overwrite": True}
    _run(flags)


def _run(flags: dict[str, Any]) -> None:
    from reaas.certification.pipeline import refuse_finished_run
    from reaas.schemas.classifiers import name_error
    from service.supervisor import embedded_service

    refuse_finished_run(flags["out"], flags["overwrite"] or flags["dry_run"])
    if flags["publish"] is not None and (error := name_error(flags["publish"])):
        raise ReaasError(error)
    flags |= {name: read_data(flags[name], split) for name, split in _SPLITS.items() if flags[name]}
    to_pull, needs_bundled = _encoders_for(flags)
    with _service_home(flags) as home:
        if to_pull:
            _pull(to_pull, home)
        if not needs_bundled:
            os.environ["REAAS_BUNDLED_ENCODERS"] = "no"
        _say("Starting the service")
        with embedded_service(home, ACCOUNT) as service:
            os.environ |= {"REAAS_URL": service.url, "REAAS_API_KEY": service.key, "no_proxy": "*"}
            _reaas_certify(**flags)


def _encoders_for(flags: dict[str, Any]) -> tuple[str | None, bool]:
    """The ready-made encoder that the run needs, and whether a bundled one may be chosen.

    It refuses what can be refused without an encoder, since a download may take minutes.
    """
    from models.ready import READY_MADE
    from reaas.certification.advice import first_choice
    from reaas.certification.labels import label_notes, training_classes
    from reaas.certification.methods import offered_methods
    from reaas.certification.request import open_data, saved_summary, what_is_asked
    from reaas.certification.threats import THREATS
    from reaas.data.labels import without_hidden_labels

    options = CertifyOptions.of(**flags)
    train, test = open_data(flags["train"], flags["test"], options, Progress(shown=False))
    name, has_rivals = options.encoder, False
    if train is None:
        name = saved_summary(Path(options.head_from or "")).get("encoder")
    else:
        classes = training_classes(train, test)
        label_notes(classes, without_hidden_labels(test, classes)[0], must_overlap=True)
        methods, options = what_is_asked(offered_methods(), options)
        if options.threat:
            THREATS[options.threat].check_radius(options.radius)
        if options.any_encoder and options.radius is not None:
            name = first_choice(methods, train.modality)
            has_rivals = len(methods) > 1 or options.encoder == AUTO
    return (name, has_rivals) if name in READY_MADE else (None, True)


@contextmanager
def _service_home(flags: dict[str, Any]) -> Iterator[Path]:
    from service.settings import load_settings

    if flags["dry_run"]:
        with tempfile.TemporaryDirectory(prefix="reaas-") as folder:
            yield Path(folder)
    elif flags["publish"]:  # the classifier must outlive the run
        yield load_settings().home
        _say(f"To serve it: `reaas-server up`, with a key of `reaas-server keys create {ACCOUNT}`")
    else:
        home = flags["out"] / SERVICE_FOLDER
        try:
            yield home
        except KeyboardInterrupt:
            _say("Stopped. The same command goes on from here.")
            raise
        finally:
            if not (flags["out"] / "certify.resume").exists():
                shutil.rmtree(home, ignore_errors=True)


def _pull(name: str, home: Path) -> None:
    from db.catalog.encoders import served_encoders
    from models.encoder import EncoderError
    from models.ready import READY_MADE
    from service.registration import register
    from service.settings import embedded_settings, open_database

    with closing(open_database(embedded_settings(home))) as database:
        with database.reading() as connection:
            if any(encoder.name == name for encoder in served_encoders(connection)):
                return
        _say(f"Pulling the encoder {name}, from {READY_MADE[name].source}")
        try:
            register(database, name, READY_MADE[name].prepare())
        except EncoderError as error:
            raise ReaasError(f"this run needs the encoder {name}, but {error}") from None


def _digits() -> "list[Dataset]":
    from sklearn.datasets import load_digits

    from reaas.data import open_dataset

    digits = load_digits()
    images, labels = digits.images / 16, digits.target
    train, test = slice(-_TEST_DIGITS), slice(-_TEST_DIGITS, None)
    parts = (open_dataset((images[rows], labels[rows])) for rows in (train, test))
    return [replace(part, name="scikit-learn's digits") for part in parts]
