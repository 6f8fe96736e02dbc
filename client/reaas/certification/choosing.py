"""`--encoder auto`: a trial of each encoder on a sample of the training data."""

from dataclasses import dataclass

import numpy as np

from reaas import schemas
from reaas.certification.heads import trained_head
from reaas.certification.plan import trial_radii, trial_size
from reaas.certification.request import Request
from reaas.certification.steps import certify_inputs
from reaas.data import Dataset
from reaas.errors import DataError
from reaas.results import Results
from reaas.session import Session

_LEAST_TRAINING_INPUTS = 20


@dataclass(frozen=True)
class Trial:
    encoder: schemas.Encoder
    positions: list[int]
    features: Results
    held_out: int
    accuracy: float
    acr: float
    score: float  # the mean of certified accuracy at 0 and at the radii asked for
    queries: int

    def figures(self) -> dict[str, object]:
        names = ("held_out", "accuracy", "acr", "score", "queries")
        return {"encoder": self.encoder.name, **{name: getattr(self, name) for name in names}}


def try_encoders(session: Session, request: Request, train: Dataset) -> list[Trial]:
    """Return the trials, best first. The test data has no say."""
    if len(train) < _LEAST_TRAINING_INPUTS:
        raise DataError(f"--encoder auto needs {_LEAST_TRAINING_INPUTS} training inputs or more")
    random = np.random.default_rng(request.options.seed or 0)
    positions = sorted(random.permutation(len(train))[: trial_size(len(train))].tolist())
    sample, order = train.select(positions), random.permutation(len(positions))
    trials = []
    for encoder in request.encoders:
        trials.append(trial := _try(session, request, encoder, sample, positions, order))
        session.progress.say(
            f"{encoder.name}: accuracy {trial.accuracy:.1%}, ACR {trial.acr:.3f}, "
            f"score {trial.score:.3f} on {trial.held_out:,} held-out training inputs"
        )
    return sorted(trials, key=lambda trial: -trial.score)


def _try(
    session: Session,
    request: Request,
    encoder: schemas.Encoder,
    sample: Dataset,
    positions: list[int],
    order: np.ndarray,
) -> Trial:
    features = session.run(f"Trying {encoder.name}", "features", sample, encoder)
    fitted = np.sort(order[len(sample) // 4 :])
    labels = sample.select(fitted).labels or []
    head = trained_head(session, request, encoder, features.require_features()[fitted], labels)
    held = sorted(order[: trial_radii(encoder, request.options.method, len(sample))].tolist())
    outcome = certify_inputs(
        session, request, encoder, head, sample.select(held), features.select(held)
    )
    radii = [0, *(request.options.radii or outcome.usual_radii())]
    return Trial(
        encoder,
        positions,
        features,
        held_out=len(held),
        accuracy=float(outcome.counted.mean()),
        acr=float(outcome.counted_radii.mean()),
        score=float(np.mean([outcome.certified(radius).mean() for radius in radii])),
        queries=features.queries + outcome.answers.queries,
    )


def training_features(session: Session, train: Dataset, best: Trial) -> Results:
    """Complete the winner's sample, so that no training input is paid for twice."""
    results = Results.blank(train.ids)
    results.insert(best.positions, best.features)
    if rest := sorted(set(range(len(train))) - set(best.positions)):
        more = session.run("Training features", "features", train.select(rest), best.encoder)
        results.insert(rest, more)
    return results
