"""Which encoder and method to use: the candidates, and a trial of each on training data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from reaas import schemas
from reaas.certification.method import Method, Split
from reaas.certification.options import CertifyOptions
from reaas.certification.probe import ceiling
from reaas.certification.purchases import CHOOSING, Purchases, Service
from reaas.certification.threats import THREATS
from reaas.data import Dataset
from reaas.errors import DataError, OptionError, ReaasError
from reaas.report.radius_text import floored_places, radius_name

_LEAST_TRAINING_INPUTS = 20
_LEAST_TRIAL, _LARGEST_TRIAL = 2000, 5000


def methods_asked_for(
    methods: Sequence[type[Method]], options: CertifyOptions
) -> list[type[Method]]:
    """Those that fit --certifier and --threat."""
    name, threat = options.certifier, options.threat
    if threat not in (None, *THREATS):
        raise OptionError("threat", f"is one of {', '.join(THREATS)}, not {threat!r}")
    if name is not None:
        named = [method for method in methods if name in method.declared.names]
        if not named:
            known = ", ".join(own for method in methods for own in method.declared.names)
            raise ReaasError(f"there is no certifier {name!r}; choose from {known}")
        methods = named
    if threat is None:
        unasked = [method for method in methods if THREATS[method.declared.threats[0]].is_usual]
        return list(methods) if name else unasked
    if not (against := [method for method in methods if threat in method.declared.threats]):
        raise OptionError("threat", f"{threat} is not what the {name} certifier rules out")
    return against


def without_idle_flags(methods: Sequence[type[Method]], options: CertifyOptions) -> CertifyOptions:
    """A flag that was given its default value asks for nothing, and so rules out no method."""
    idle = [(own.name, own.default) for method in methods for own in fields(method.declared)]
    flags = {
        name: value for name, value in options.method_flags.items() if (name, value) not in idle
    }
    return replace(options, method_flags=flags)


def find_candidates(
    encoders: Sequence[schemas.Encoder],
    methods: Sequence[type[Method]],
    options: CertifyOptions,
    train: Dataset | None,
) -> tuple[list[Method], dict[str, str]]:
    """Each method on each encoder that it can use; and by name, why an encoder is passed over."""
    if options.any_encoder and options.radius is None:
        methods = methods[:1]
    usable, reasons = _usable(encoders, methods, options)
    if not options.any_encoder:
        useful = [method for method in usable if method.drawback(train) is None]
        # Without --radius, a weak method is not swapped for one that may cost fifty times as much.
        chosen = _without_shortfall(useful or usable, options)
        return chosen if useful and options.radius is not None else usable[:1], {}
    fit = []
    for method in usable:
        if reason := _restriction(method.encoder, options) or method.drawback(train):
            reasons[method.encoder.name] = reason
        else:
            fit.append(method)
    if not fit:
        causes = dict.fromkeys(reasons[method.encoder.name] for method in usable)
        raise ReaasError(f"no served encoder suits; {'; '.join(causes)}")
    chosen = sorted(_without_shortfall(fit, options), key=_preference)
    chosen = chosen if chosen[0].has_trials else chosen[:1]
    for method in fit:
        reasons[method.encoder.name] = (
            f"{chosen[0].encoder.name} comes first against {chosen[0].threat.name}"
        )
    kept = {method.encoder.name for method in chosen}
    return chosen, {name: reason for name, reason in reasons.items() if name not in kept}


def _usable(
    encoders: Sequence[schemas.Encoder], methods: Sequence[type[Method]], options: CertifyOptions
) -> tuple[list[Method], dict[str, str]]:
    usable, refusals, reasons = list[Method](), list[ReaasError](), dict[str, str]()
    for encoder in encoders:
        for method in methods:
            obstacle = method.obstacle(encoder, options.certifier)
            if obstacle is None and options.threat not in (None, method.threat_on(encoder).name):
                obstacle = f"the threat {options.threat} does not apply to {encoder.modality}s"
            if obstacle is not None:
                reasons.setdefault(encoder.name, obstacle)
                continue
            try:
                usable.append(method(encoder, options, options.certifier))
            except ReaasError as refusal:
                refusals.append(refusal)
                reasons[encoder.name] = str(refusal)
    if not usable:
        # The refusal that matters is that of a method which suits its encoder, flags aside.
        raise refusals[0] if refusals else ReaasError(reasons[encoders[0].name])
    return usable, reasons


def _restriction(encoder: schemas.Encoder, options: CertifyOptions) -> str | None:
    if encoder.restricted and not options.allow_restricted:
        return f"the terms of {encoder.name} restrict its use, so it takes --allow-restricted"
    return None


def _without_shortfall(candidates: list[Method], options: CertifyOptions) -> list[Method]:
    if options.radius is None:
        return candidates
    return [method for method in candidates if method.threat.shortfall is None] or candidates


def _preference(candidate: Method) -> tuple[int, bool]:
    """A method that prefers some pretrained encoders takes any other before a small one."""
    names = [*candidate.preferred_encoders, candidate.encoder.name]
    is_small = bool(candidate.preferred_encoders and candidate.encoder.methods)
    return names.index(candidate.encoder.name), is_small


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
class Trial:
    method: Method
    purchases: Purchases
    held_out: int
    accuracy: float
    acr: float
    score: float  # certified accuracy at --radius, or else its mean at 0 and at --radii
    queries: int

    def figures(self) -> Mapping[str, object]:
        named = ("held_out", "accuracy", "acr", "score", "queries")
        figures = {name: getattr(self, name) for name in named}
        return {"encoder": self.method.encoder.name, "certifier": self.method.name, **figures}


def run_trials(
    service: Service, candidates: Sequence[Method], train: Dataset, options: CertifyOptions
) -> list[Trial]:
    """Return the trials, best first. The test data has no say."""
    split, trials = trial_split(len(train), options), list[Trial]()
    accounts = {method: Purchases(service, method.encoder, CHOOSING) for method in candidates}
    probes = {method: method.probe(accounts[method], train, split) for method in candidates}
    hopes = {method: ceiling(own.counted) if own else math.inf for method, own in probes.items()}
    for method in sorted(candidates, key=lambda method: (method.is_long_shot, -hopes[method])):
        purchases, outcome = accounts[method], probes[method]
        best_score = max((trial.score for trial in trials), default=0)
        is_tried = hopes[method] >= best_score
        if outcome is None or is_tried:
            outcome = method.trial(purchases, train, split, best_score)
        radii = [0, *outcome.marks(options.radii)] if options.radius is None else [options.radius]
        trial = Trial(
            method,
            purchases,
            held_out=len(outcome.test),
            accuracy=float(outcome.counted.mean()),
            acr=float(outcome.counted_radii.mean()),
            score=float(np.mean([outcome.certified(radius).mean() for radius in radii])),
            queries=purchases.spent.total(),
        )
        trials.append(trial)
        figures = f"ACR {floored_places(trial.acr)}, score {trial.score:.3f}"
        service.progress.say(
            f"{method.encoder.name} by {method.name}: accuracy {trial.accuracy:.1%}, "
            f"{figures if is_tried else 'too low to win,'} "
            f"on {trial.held_out:,} held-out training inputs"
        )
    # Where no candidate reaches the radius, the more accurate is worth more.
    trials.sort(key=lambda trial: (-trial.score, 0 if options.radius is None else -trial.accuracy))
    best, measure = trials[0].method, "score"
    if options.radius is not None:
        measure = f"certified accuracy at {radius_name(options.radius)}"
    service.progress.say(
        f"Going on with {best.encoder.name} by {best.name}, which has the best {measure} "
        f"({trials[0].score:.1%}); choosing cost {choosing_cost(trials):,} queries"
    )
    return trials


def choosing_cost(trials: Sequence[Trial]) -> int:
    """What the winner goes on to train with is no cost of choosing."""
    losers = sum(trial.queries for trial in trials[1:])
    return losers + trials[0].purchases.spent[CHOOSING] if trials else 0
