"""Attack the whole chain of rescaling, encoder and head, as certified through the service."""

import numpy as np
import pytest
import torch

import reaas
from tests.client.digits import MEAN, STD, digits, image_encoders, rescaled
from tests.client.files import read_results

SHAPES = [(8, 8, 3), (32, 32, 3), (96, 96, 3), (20, 56, 3), (28, 28, 1), (70, 9, 1)]
EACH = 6
# Encoder, head, method, and an inflation of the radii that the attack must expose.
CHAINS = [
    ("flat", "linear", "lipschitz", 1.25),
    ("deep", "lipschitz", "lipschitz", 3),
    ("deep", "mlp", "crown", 20),
]


def logits(encoder, head, images):
    colour = rescaled(images, (32, 32)).expand(-1, 3, -1, -1)
    return head.graph.forward(encoder.graph.forward((colour - MEAN) / STD))


def changed_answers(encoder, head, images, answers, radii):
    """Projected descent in L2, towards every other class in turn."""
    classes = len(head.classes)
    images, answers, radii = (t.repeat_interleave(classes, 0) for t in (images, answers, radii))
    targets, rows = torch.arange(len(images)) % classes, torch.arange(len(images))
    radii = radii.view(-1, 1, 1, 1)
    change, changed = torch.zeros_like(images), torch.zeros(len(images), dtype=torch.bool)

    def norms(values):
        return torch.linalg.vector_norm(values, dim=(1, 2, 3), keepdim=True).clamp(min=1e-30)

    for step in (1, 1, 0.5, 0.5, 0.25, 0.25, 0.1, 0.1):
        scores = logits(encoder, head, images + change.requires_grad_())
        changed |= scores.argmax(1) != answers
        (slope,) = torch.autograd.grad(
            (scores[rows, targets] - scores[rows, answers]).sum(), change
        )
        change = change.detach() + step * radii * slope / norms(slope)
        change *= (radii / norms(change)).clamp(max=1)
    return changed.view(-1, classes).any(1)


@pytest.fixture(scope="module", params=CHAINS, ids=lambda chain: "-".join(chain[:3]))
def certified(request, service, tmp_path_factory):
    name, kind, method, inflation = request.param
    out = tmp_path_factory.mktemp("attacked")
    test = [image for shape in SHAPES for image in digits(slice(-EACH, None), *shape)[0]]
    options = {"encoder": name, "head": kind, "method": method}
    options |= {} if kind == "mlp" else {"tradeoff": 0.05}
    reaas.certify(digits(slice(300)), test, out, client=service.new_client(), **options)
    head = reaas.load_head(out / "head.safetensors")
    return image_encoders()[name], head, test, read_results(out), inflation


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_no_answer_changes_inside_its_radius_and_one_does_once_it_is_inflated(certified, shape):
    encoder, head, test, rows, inflation = certified
    mine = slice(EACH * SHAPES.index(shape), EACH * (SHAPES.index(shape) + 1))
    images = torch.from_numpy(np.stack(test[mine]) / 255).permute(0, 3, 1, 2)
    answers = torch.tensor([head.classes.index(row["prediction"]) for row in rows[mine]])
    radii = torch.tensor([float(row["radius"]) for row in rows[mine]], dtype=torch.float64)

    assert {(row["height"], row["width"]) for row in rows[mine]} == {tuple(map(str, shape[:2]))}
    assert radii.median() > 0.001
    assert not changed_answers(encoder, head, images, answers, radii).any()
    assert changed_answers(encoder, head, images, answers, inflation * radii).any()
