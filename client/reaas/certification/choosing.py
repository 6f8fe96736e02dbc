"""Which encoder and certifier to use: the candidates, and a trial of each on training data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reaas import schemas
from reaas.certification.methods.certifier import Certifier, Split
from reaas.certification.methods.options import CertifyOptions
from reaas.data import Dataset
from reaas.errors import DataError, ReaasError
from reaas.report.radius_text import floored_places, radius_name
from reaas.sdk.session import Session

_LEAST_TRAINING_INPUTS = 20
_SLOW = 20  # seconds of the service's compute, for a trial
_LEAST_TRIAL, _LARGEST_TRIAL = 2000, 5000


def find_candidates(
    encoders: Sequence[schemas.Encoder],
    certifiers: Sequence[type[Certifier]],
    options: CertifyOptions,
    name: str | None,
    train: Dataset | None = None,
) -> list[Certifier]:
    """Each certifier (of that `name`, if one is given) on each encoder that it can use."""
    named = [it for it in certifiers if name in (None, *it.names)]
    if not named:
        known = ", ".join(each for it in certifiers for each in it.names)
        raise ReaasError(f"there is no certifier {name!r}; choose from {known}")
    if options.any_encoder and options.radius is None:
        named = named[:1]
    pairs = [it(encoder, options, name) for encoder in encoders for it in named]
    usable = [it for it in pairs if _refusal(it) is None]
    if not usable:
        # The refusal that matters is that of a certifier which suits its encoder, flags aside.
        suited = (it for it in pairs if not type(it)(it.encoder, CertifyOptions(), name).obstacle())
        raise ReaasError(_refusal(next(suited, pairs[0])))
    if options.radius is not None:
        usable = [it for it in usable if it.threat.shortfall is None] or usable
    useful = [it for it in usable if it.drawback(train) is None]
    if options.any_encoder and options.head_from is None:
        if not useful:
            raise ReaasError(f"no served encoder suits; {usable[0].drawback(train)}")
        return useful
    # Without --radius, a weak certifier is not swapped for one that may cost fifty times as much.
    return useful if useful and options.radius is not None else usable[:1]


def _refusal(candidate: Certifier) -> str | None:
    if obstacle := candidate.obstacle():
        return obstacle
    if flags := candidate.options.flags_beyond(candidate.takes):
        return f"{flags[0]} has no meaning for the {candidate.name} certifier"
    radius = candidate.options.radius
    return None if radius is None else candidate.threat.radius_error(radius)


def trial_split(count: int, options: CertifyOptions) -> Split:
    """A sample of `count` training inputs, with a quarter of it held out."""
    if count < _LEAST_TRAINING_INPUTS:
        raise DataError(
            f"choosing needs {_LEAST_TRAINING_INPUTS} training inputs or more; name an --encoder"
        )
    size = min(count, max(_LEAST_TRIAL, min(count // 10, _LARGEST_TRIAL)))
    random = np.random.default_rng(options.seed or 0)
    sample = np.sort(random.permutation(count)[:size])[random.permutation(size)].tolist()
    return Split(fitted=sample[size // 4 :], held_out=sample[: size // 4])


@dataclass(frozen=True)
class CandidateTrial:
    candidate: Certifier
    held_out: int
    accuracy: float
    acr: float
    score: float  # certified accuracy at --radius, or else its mean at 0 and at --radii
    queries: int

    def figures(self) -> dict[str, object]:
        figures = vars(self).copy()
        candidate = figures.pop("candidate")
        return {"encoder": candidate.encoder.name, "certifier": candidate.name, **figures}


def run_trials(
    session: Session, candidates: Sequence[Certifier], train: Dataset, options: CertifyOptions
) -> list[CandidateTrial]:
    """Return the trials, best first. The test data has no say."""
    split, trials = trial_split(len(train), options), list[CandidateTrial]()
    if options.radius is not None:  # slow ones last, when there may be no need to finish them
        candidates = sorted(candidates, key=lambda it: it.trial_bill(train, split).seconds > _SLOW)
    for candidate in candidates:
        outcome = candidate.rehearse(session, train, split, max([0, *(it.score for it in trials)]))
        radii = [0, *outcome.marks(options.radii)] if options.radius is None else [options.radius]
        trial = CandidateTrial(
            candidate,
            held_out=len(outcome.test),
            accuracy=float(outcome.counted.mean()),
            acr=float(outcome.counted_radii.mean()),
            score=float(np.mean([outcome.certified(radius).mean() for radius in radii])),
            queries=outcome.answers.queries,
        )
        trials.append(trial)
        session.progress.say(
            f"{candidate.encoder.name} by {candidate.name}: accuracy {trial.accuracy:.1%}, "
            f"ACR {floored_places(trial.acr)}, score {trial.score:.3f} "
            f"on {trial.held_out:,} held-out training inputs"
        )
    # Where no candidate reaches the radius, the more accurate is worth more.
    trials.sort(key=lambda it: (-it.score, 0 if options.radius is None else -it.accuracy))
    best = trials[0].candidate
    measure = (
        "score"
        if options.radius is None
        else f"certified accuracy at {radius_name(options.radius)}"
    )
    session.progress.say(
        f"Going on with {best.encoder.name} by {best.name}, which has the best {measure} "
        f"({trials[0].score:.1%}, against {trials[1].score:.1%} for the next); "
        f"choosing cost {choosing_cost(trials):,} queries"
    )
    return trials


def choosing_cost(trials: Sequence[CandidateTrial]) -> int:
    """What the winner goes on to train with is no cost of choosing."""
    return sum(it.queries for it in trials) - trials[0].candidate.reused if trials else 0
