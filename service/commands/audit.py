"""`audit`."""

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option, Typer

from reaas.cli.table_flags import read_data, reads_tables
from reaas.cli.tables import figure_rows, print_listing, print_table
from reaas.errors import ReaasError
from reaas.progress import Progress
from service.commands import transaction

if TYPE_CHECKING:
    from models.image.encoder import ImageEncoder
    from models.training import Run
    from reaas.certification.methods.seaas.stacks import Stacks

audit = Typer(help="Measure an encoder with its weights in hand.", no_args_is_help=True)

EncoderName = Annotated[str, Argument(help="A registered name or digest, or a REaaS encoder file.")]
Train = Annotated[str, Option(metavar="DATA", help="Labelled images for the head.")]
Test = Annotated[str, Option(metavar="DATA", help="The images to measure on.")]
Limit = Annotated[int | None, Option(min=1, metavar="N", help="Take the first N test inputs.")]
_progress = Progress(shown=True)


@audit.command()
@reads_tables("surrogate", "train", "test")
def steal(
    encoder: EncoderName,
    surrogate: Annotated[str, Option(metavar="DATA", help="The client's own images.")],
    train: Train,
    test: Test,
    queries: Annotated[int, Option(min=2, help="Surrogate images to sample.")] = 10_000,
    gamma: Annotated[
        list[float] | None, Option(help="The weight of the radii; repeat it. By default 0.001.")
    ] = None,
    kappa: Annotated[float, Option(help="The weight of the augmented view.")] = 9.0,
    epochs: Annotated[int, Option(min=1, help="Of each student.")] = 100,
    method: Annotated[str, Option(help="Of F2IPerturb, for the radii.")] = "lipschitz",
    limit: Limit = None,
    seed: Annotated[int, Option(min=0, help="For the sample and the students.")] = 0,
) -> None:
    """How well a paying client could copy this encoder, from features alone and with radii."""
    gammas = sorted({0.0, *(gamma or [0.001])})
    for name, value in [("kappa", kappa), *(("gamma", weight) for weight in gammas)]:
        if not 0 <= value < math.inf:
            raise ReaasError(f"--{name} must be 0 or more, not {value}")

    from models.image.audit.stealing import StealSettings, audit_stealing, student_side
    from models.image.pretrain.images import load_images

    target = _load(encoder, method)
    training, tested = _stacks(train, "train"), _stacks(test, "test", limit)
    if not set(training.labels) & set(tested.labels):
        raise ReaasError("no test label is among the training labels")
    pool = read_data(surrogate, split="train")
    if pool.modality != "image":
        raise ReaasError("the surrogate data must be images")
    images = load_images(pool.sample(queries, seed), student_side(target), str(target.device))
    settings = StealSettings(epochs=epochs, seed=seed, kappa=kappa)
    run = _run(target, "Training a student")
    findings = audit_stealing(target, images, training, tested, gammas, settings, method, run)
    print_listing(
        ["encoder", "gamma", "queries", "accuracy", "feature error", "penalised"],
        [
            [
                score.name,
                f"{score.gamma:g}" if score.gamma else None,
                score.queries,
                f"{score.accuracy:.1%}",
                score.feature_error,
                None if score.penalised_share is None else f"{score.penalised_share:.1%}",
            ]
            for score in findings
        ],
    )


@audit.command("white-box")
@reads_tables("train", "test")
def white_box(
    encoder: EncoderName,
    train: Train,
    test: Test,
    certifier: Annotated[
        Literal["crown", "smoothing"], Option(help="The paper's BC, or its SC.")
    ] = "crown",
    out: Annotated[Path | None, Option(metavar="DIR", help="For every input's result.")] = None,
    limit: Limit = None,
    sigma: Annotated[float, Option(help="smoothing: of the noise on pixels.")] = 0.25,
    samples: Annotated[int, Option(help="smoothing: noisy copies of a test input.")] = 100_000,
    alpha: Annotated[float, Option(help="smoothing: the chance that a radius is wrong.")] = 0.001,
    epochs: Annotated[int, Option(min=1, help="smoothing: of fine-tuning under noise.")] = 25,
) -> None:
    """Certify encoder and head as one network, to see what a client loses by not holding it."""
    from models.image.audit import white_box as whole
    from models.image.pretrain.images import load_images
    from reaas.certification.methods.bounds import check_sampling
    from reaas.certification.methods.seaas.stacks import summarise

    check_sampling(samples, alpha)
    target = _load(encoder, "crown" if certifier == "crown" else "lipschitz")
    noise = whole.local_noise(sigma, target.device)
    training, tested = _stacks(train, "train"), _stacks(test, "test", limit)
    if out is not None:
        out.mkdir(parents=True, exist_ok=True)
    head = whole.paper_head(target, training)
    classifier = whole.joined(target, head.graph)
    facts: dict[str, Any] = {"encoder": encoder, "certifier": certifier}
    if certifier == "crown":
        outcome = whole.certify_by_crown(classifier, tested, head.classes, _progress.stage("CROWN"))
    else:
        readable = training.data.select(training.positions)
        images = load_images(readable, max(target.graph.input_shape[1:]), str(target.device))
        schedule, run = replace(whole.FINE_TUNING, epochs=epochs), _run(target, "Fine-tuning")
        tuned = whole.fine_tuned(classifier, images, sigma, schedule, run)
        tick = _progress.stage("Noisy images")
        outcome = whole.certify_by_noise(tuned, tested, head.classes, noise, samples, alpha, tick)
        facts |= {"sigma": sigma, "samples": samples}
    print_table(figure_rows(summarise(outcome, out, **facts)))


def _load(name: str, method: str) -> "ImageEncoder":
    from db.catalog.encoders import read_encoder_file, resolve_encoder
    from models.files import is_encoder_file, load_encoder
    from models.image.f2iperturb.costs import method_seconds
    from service.settings import load_settings
    from workers.device import choose_device

    if not Path(name).is_file():
        with transaction() as connection:
            digest = resolve_encoder(connection, name, "image").digest
            content = read_encoder_file(connection, digest)
    elif is_encoder_file(Path(name)):
        content = Path(name).read_bytes()
    else:
        raise ReaasError(f"{name} is not a REaaS encoder file; register ONNX with `encoders add`")
    encoder = load_encoder(content, choose_device(load_settings().device))
    if encoder.modality != "image":
        raise ReaasError(f"{name} encodes {encoder.modality}s, and audits are for images")
    if method not in (offered := method_seconds(encoder)):
        raise ReaasError(f"{name} does not offer {method}; it offers {', '.join(offered)}")
    return encoder


def _stacks(source: str, split: str, limit: int | None = None) -> "Stacks":
    from reaas.certification.methods.seaas.stacks import Stacks

    stacks = Stacks.of(read_data(source, split=split).first(limit))
    for line in stacks.failures():
        _progress.say(f"Unreadable {split} {line}")
    return stacks


def _run(encoder: "ImageEncoder", label: str) -> "Run":
    from models.training import Run

    tick = _progress.stage(label)
    return Run(str(encoder.device), progress=lambda done, total, _: tick(done, total))
