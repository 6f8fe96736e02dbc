"""What the pilot buys, from a service whose noise blurs two classes as much as a test says."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from reaas.certification.methods.noise.plan import Aim, TrainingPlan
from reaas.certification.methods.noise.training import Pilot
from reaas.certification.purchases import Purchases
from reaas.data import open_dataset
from reaas.progress import Progress
from reaas.sdk.journal import Journal
from reaas.sdk.results import Results

LABELS = np.arange(401) % 2
LEVELS = [0.22, 0.28, 0.37]


@pytest.mark.parametrize(
    ("blur", "chosen", "bought"),
    [
        (lambda sigma: 0.1, 0.37, {0.22: 200, 0.37: 1203}),
        (lambda sigma: (sigma / 0.28) ** 4, 0.22, {0.22: 1203, 0.28: 600, 0.37: 600}),
    ],
)
def test_less_noise_is_tried_in_full_only_where_a_glimpse_shows_a_gain(blur, chosen, bought):
    random, drawn = np.random.default_rng(0), Counter()

    def run(label, kind, images, encoder, counts, sigma, metadata):
        results = Results.blank(images.ids)
        results.samples = [
            count and random.normal(target, blur(sigma), (count, 4)).astype(np.float32)
            for count, target in zip(counts, LABELS, strict=True)
        ]
        drawn[sigma] += sum(filter(None, counts))
        return results

    service = SimpleNamespace(run=run, progress=Progress(shown=False), journal=Journal(None))
    data = open_dataset((np.zeros((401, 2, 2, 3), np.uint8), LABELS))
    plan = TrainingPlan.of(data, Aim(0.5, 2.0, 0.001, 300), LEVELS, seconds=0.01)
    head = Pilot(Purchases(service, SimpleNamespace(digest="d")), data, plan, 0).trained().head
    assert (head.settings["sigma"], drawn) == (chosen, bought)
    assert plan.first_queries + plan.later_queries == 1403 <= drawn.total() <= plan.queries
