"""From test features to an outcome: the head's radii, then the service's."""

from reaas import schemas
from reaas.certification.heads import certified_features
from reaas.certification.outcome import Outcome
from reaas.certification.request import Request
from reaas.data import Dataset
from reaas.heads import Head
from reaas.results import Results
from reaas.session import Session


def certify_inputs(
    session: Session,
    request: Request,
    encoder: schemas.Encoder,
    head: Head,
    inputs: Dataset,
    features: Results,
    *,
    attack: bool = False,
) -> Outcome:
    found = certified_features(session, request, head, features.require_features())
    wanted = [
        None if prediction is None else float(radius)
        for prediction, radius in zip(found.predictions, found.feature_radii, strict=True)
    ]
    fields = {"method": request.options.method, "attack": attack}
    answers = session.run("Input radii", "f2iperturb", inputs, encoder, wanted, **fields)
    answers.values = [a | b for a, b in zip(features.values, answers.values, strict=True)]
    answers.errors |= features.errors
    answers.require_an_answer()
    of_method = max(values.get("failure_probability") or 0.0 for values in answers.values)
    chance = found.failure_probability + of_method
    return Outcome(inputs, found.predictions, found.feature_radii, answers, chance)
