"""Batched attacks, which share no code with the bounds. Float64 gradients steer them, and only
the answers that a client would get decide whether a certificate is broken.
"""

import numpy as np
import torch

STARTS, STEPS = 3, 20


def served(encoder, pixels):
    """The Feature-API's float32 features of NHWC pixels, widened to be compared exactly."""
    return torch.from_numpy(encoder.features(np.asarray(pixels))).double()


def moves_features(encoder, pixels, radii, feature_radii):
    """For each image: does a change shorter than its radius move them by the feature radius?"""
    centres, radii, limits = _copies(pixels, radii, feature_radii)
    network, clean = _in_pixels(encoder, pixels), served(encoder, centres)
    exact = network(centres)
    return _in_ball(
        centres,
        radii,
        lambda x: ((network(x) - exact) / limits[:, None]).square().sum(dim=1),
        lambda x: ~((served(encoder, x) - clean).norm(dim=1) < limits),
    )


def changes_class(graph, features, radii):
    """For each row: does a change shorter than its radius change the head's answer?"""
    centres, radii = _copies(features, radii)
    winners = graph.forward(centres).argmax(dim=1, keepdim=True)
    # The starts take turns among the rivals.
    turns = torch.arange(STARTS).repeat_interleave(len(features))[:, None]
    rivals = (winners + 1 + turns % (graph.sizes[-1] - 1)) % graph.sizes[-1]

    def lead(x):
        logits = graph.forward(x)
        return logits.gather(1, rivals) - logits.gather(1, winners)

    return _in_ball(centres, radii, lead, lambda x: graph.forward(x).argmax(dim=1) != winners[:, 0])


def fails_claim(encoder, pixels, radii, rows, offsets):
    """For each image: is `row @ features + offset > 0` false somewhere in its clipped box?"""
    centres, radii, rows, offsets = _copies(pixels, radii, rows, offsets)
    network, radii = _in_pixels(encoder, pixels), radii.view(-1, 1, 1, 1)
    lower = (centres - radii).nextafter(centres).clamp(min=0)
    upper = (centres + radii).nextafter(centres).clamp(max=1)
    x, broken = centres + radii * _noise(centres), torch.zeros(len(centres), dtype=torch.bool)
    for step in range(STEPS):
        x = x.clamp(lower, upper)
        broken |= ~((served(encoder, x) * rows).sum(dim=1) + offsets > 0)
        # The noise tries many roundings near the worst point.
        direction = _gradient(lambda x: network(x) * rows, x).sign() + 0.3 * _noise(x, step)
        x = x - 2 * 0.75**step * radii * direction
    return broken.view(STARTS, -1).any(dim=0)


def _in_ball(centres, radii, score, fails):
    broken = torch.zeros(len(centres), dtype=torch.bool)
    direction, sizes = _unit(_noise(centres)), radii.view(-1, *[1] * (centres.ndim - 1))
    for step in range(STEPS):
        x = centres + (1 - 1e-7) * sizes * direction
        broken |= fails(x) & (((x - centres) / sizes).flatten(1).norm(dim=1) < 1)
        turn = _unit(_gradient(score, x)) + 0.02 * _unit(_noise(x, step + 1))
        direction = _unit(direction + 4 * 0.8**step * turn)
    return broken.view(STARTS, -1).any(dim=0)


def _in_pixels(encoder, pixels):
    front = encoder.front_of(np.asarray(pixels))
    graph = encoder.graph.after(front.layers(), front.source)
    return lambda x: graph.forward(x.permute(0, 3, 1, 2))


def _copies(*arrays):
    return [torch.cat([torch.as_tensor(array, dtype=torch.float64)] * STARTS) for array in arrays]


def _noise(like, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(like.shape))


def _gradient(score, x):
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        return torch.autograd.grad(score(x).sum(), x)[0].nan_to_num(0, 0, 0)


def _unit(x):
    flat = x.flatten(1) / x.flatten(1).abs().amax(dim=1, keepdim=True)
    return (flat / flat.norm(dim=1, keepdim=True)).nan_to_num(0).view_as(x)
