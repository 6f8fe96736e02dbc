"""The measurements, made in this process by the code that the service and the client run.

One that certifies gives `radii`: each test image's radius, or WRONG.
"""

import time
from dataclasses import asdict, replace

import numpy as np
import torch

from benchmarks.paper.store import piece
from models.image.audit import white_box
from models.image.audit.stealing import StealSettings, audit_stealing, student_side
from models.image.f2iperturb import Queries, f2iperturb
from models.image.pretrain.images import load_images
from models.training import Run
from reaas import load_head, train_head
from reaas.certification.methods.bounds.smoothing import ABSTAIN, Smoothed
from reaas.certification.methods.bounds.training import (
    HELD_OUT_SHARE,
    RADIUS_EXPONENT,
    TRIAL_SAMPLES,
)
from reaas.certification.methods.seaas.noise import train_under_noise
from reaas.certification.methods.seaas.stacks import Stacks

WRONG = -1
ALPHA = 0.001
HEADS = {"BC": ("mlp", "crown"), "SC": ("mlp", "smoothing"), "margin": ("lipschitz", "margin")}
_MOST_HELD_OUT = 500
_TIMED_FEATURES = 2000


def head_of(store, source, data, kind, side=None, tradeoff=None):
    def train(draft):
        training, (head, certifier) = store.training(data, side), HEADS[kind]
        features = store.held(
            ("features", source, data, side),
            lambda: white_box.stack_features(store.encoder(source), training),
        )
        options = {"head": head, "certifier": certifier, "tradeoff": tradeoff}
        train_head(features, training.labels, **options).save(draft)

    depends_on = (store.identity(source), data, kind, side, tradeoff, store.setting.train)
    return load_head(store.kept(store.path("head", *depends_on), train))


def reaas(store, source, data, kind, side=None, tradeoff=None, alpha=ALPHA, **changes):
    setting = replace(store.setting, **changes)
    sampling = (setting.samples, alpha) if kind == "SC" else None
    return _reaas(
        store, source, data, kind, side, tradeoff, setting.tests, setting.method, sampling
    )


@piece("train")
def _reaas(store, source, data, kind, side, tradeoff, tests, method, sampling):
    """A wrong answer counts 0 whatever its radius, so only the right ones are given one."""
    encoder, test = store.encoder(source), store.test(data, tests, side)
    head, truth = head_of(store, source, data, kind, side, tradeoff), np.array(test.labels)
    [pixels] = test.pixels
    features = encoder.features(pixels)
    if sampling:
        smoothed = Smoothed(head.graph, head.settings["sigma"], np.random.default_rng(0))
        rows = torch.tensor(features, dtype=torch.float64, device=store.device)
        winners, feature_radii = (found.numpy() for found in smoothed.certify(rows, *sampling))
        right = (winners != ABSTAIN) & (np.array(head.classes)[winners] == truth)
        feature_radii = feature_radii[right]
    else:
        right = np.array(head.predict(features)) == truth
        feature_radii = head.certify(features[right]).feature_radii
    radii, started = np.full(len(test), float(WRONG)), _clock(store)
    if right.any():
        radii[right] = f2iperturb(Queries(encoder, pixels[right], feature_radii), method).radii
    seconds = (_clock(store) - started) / max(1, int(right.sum()))
    return {"radii": radii.tolist(), "search_seconds": seconds, **head.settings}


@piece()
def feature_seconds(store, source):
    """The Feature-API's arithmetic for one image, without HTTP, queue or database."""
    [pixels], encoder = store.test("cifar10", _TIMED_FEATURES).pixels, store.encoder(source)
    encoder.features(pixels[: encoder.block_size])
    started = _clock(store)
    encoder.features(pixels)
    return (_clock(store) - started) / len(pixels)


@piece("train", "pixel_tests", "pixel_sigmas", "noisy_epochs")
def seaas(store, source, data, training_noise, sample_counts):
    """One result for each number of samples, all from one head."""
    encoder = store.encoder(source)
    copies = store.setting.noisy_epochs * training_noise

    def fit(training, noise):
        network = white_box.as_network(encoder)
        head, classes = train_under_noise(network, training.pixels, training.labels, noise, copies)
        return white_box.joined(encoder, head.to(store.device, torch.float64)), classes

    return _smoothed_pixels(store, data, fit, sample_counts)


@piece("train", "pixel_tests", "pixel_sigmas", "noisy_epochs", "samples")
def white_box_sc(store, source, data):
    encoder, device = store.encoder(source), str(store.device)
    schedule = replace(white_box.FINE_TUNING, epochs=store.setting.noisy_epochs)

    def fit(training, noise):
        head = white_box.paper_head(encoder, training)
        images = load_images(training.data, encoder.graph.input_shape[1], device)
        whole = white_box.joined(encoder, head.graph)
        return white_box.fine_tuned(whole, images, noise.sigma, schedule, Run(device)), head.classes

    return _smoothed_pixels(store, data, fit, [store.setting.samples])[0]


@piece("train", "searches")
def white_box_bc(store, source, data):
    encoder, head = store.encoder(source), head_of(store, source, data, "BC")
    test = store.test(data, store.setting.searches)
    right = np.array(head.predict(white_box.stack_features(encoder, test))) == test.labels
    radii, started = np.full(len(test), float(WRONG)), _clock(store)
    if right.any():
        chosen = Stacks.of(test.data.select(np.flatnonzero(right)))
        whole = white_box.joined(encoder, head.graph)
        radii[right] = white_box.certify_by_crown(whole, chosen, head.classes, _unseen).radii
    seconds = (_clock(store) - started) / max(1, int(right.sum()))
    return {"radii": radii.tolist(), "search_seconds": seconds}


@piece("train", "tests", "surrogates", "student_epochs", "gammas", "method")
def stolen(store, source):
    setting, encoder, device = store.setting, store.encoder(source), str(store.device)
    # The paper samples STL-10's unlabelled images. Its test images stand in, less their labels.
    pool = store.dataset("stl10-test").sample(setting.surrogates)
    findings = audit_stealing(
        encoder,
        load_images(pool, student_side(encoder), device),
        store.training("cifar10"),
        store.test("cifar10", setting.tests),
        setting.gammas,
        StealSettings(epochs=setting.student_epochs),
        setting.method,
        Run(device),
    )
    return [asdict(finding) for finding in findings]


def _smoothed_pixels(store, data, fit, sample_counts):
    """Sigma is chosen on held-out training images, by the rule that chooses a head's tradeoff."""
    training = store.training(data)

    def results(sigma, training, test, sample_counts):
        noise = white_box.local_noise(sigma, store.device, seed=0)
        classifier, classes = fit(training, noise)
        for samples in sample_counts:
            found = white_box.certify_by_noise(
                classifier, test, classes, noise, samples, ALPHA, _unseen
            )
            yield {"radii": np.where(found.counted, found.radii, WRONG).tolist(), "sigma": sigma}

    def worth(sigma):
        order = np.random.default_rng(0).permutation(len(training))
        cut = min(int(HELD_OUT_SHARE * len(order)), _MOST_HELD_OUT)
        held, kept = (Stacks.of(training.data.select(part)) for part in np.split(order, [cut]))
        radii = np.array(next(results(sigma, kept, held, [TRIAL_SAMPLES]))["radii"])
        return (radii != WRONG).mean() * radii.clip(min=0).mean() ** RADIUS_EXPONENT

    sigmas = store.setting.pixel_sigmas
    sigma = max(sigmas, key=worth) if len(sigmas) > 1 else sigmas[0]
    test = store.test(data, store.setting.pixel_tests)
    return list(results(sigma, training, test, sample_counts))


def _clock(store):
    """Core-seconds on a CPU, so that a busy machine does not show; seconds on a GPU."""
    return time.process_time() if store.device.type == "cpu" else time.perf_counter()


def _unseen(done, total):
    """Progress is reported piece by piece."""
