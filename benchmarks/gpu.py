"""Every kind of job on a device's workers and on the CPU's: `python -m benchmarks.gpu [FILE ...]`.

One service is run by CPU workers, and then by workers on `--device`. It exits with 1 if a job fails
or their answers differ by more than is allowed. Each FILE is one more image encoder to try, such as
an ONNX network. The times include loading, so raise `--inputs` to see a device's pace.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.client_runs import print_row
from benchmarks.support.servers import wait_until
from benchmarks.support.stack import running_stack
from benchmarks.support.tiny import random_images, save_tiny_encoder
from benchmarks.views import VIEWS
from models.bundled import bundled_encoders
from models.ready import READY_MADE
from reaas import Client
from reaas.errors import ReaasError
from service.registration import register
from workers.device import choose_device

WORKERS = ("quick", "search")
BOUNDED, PHOTOS, SYNONYMS, TEXTS = "lipschitz-v1", "photo-layers", "sst2-pooled", "text-small"
SEARCHED = "tiny"  # a search through a bundled encoder can take a processor a minute
# Differences, as shares of an answer's length. A search may stop anywhere within its tolerance.
FLOAT64, FLOAT32, BFLOAT16, SEARCH = 2e-7, 1e-5, 0.05, 0.03
# Fresh noise, and votes that bfloat16 may turn, agree only roughly.
VOTES = 0.25
TRAINING_INPUTS = 40


class Check(NamedTuple):
    kind: str
    name: str
    ask: Callable[[Client], np.ndarray]
    allowed: float


def labelled_images(count, seed):
    """Blocky noise that is tinted red or blue."""
    blocks = random_images(count, seed, side=8) // 2
    blocks[0::2, ..., 0] += 127
    blocks[1::2, ..., 2] += 127
    labels = [("red", "blue")[number % 2] for number in range(count)]
    return blocks.repeat(4, axis=1).repeat(4, axis=2), labels


def labelled_texts(count, seed):
    words = {
        "good": ["fine", "great", "lovely", "warm", "funny", "clever", "moving", "film"],
        "bad": ["dull", "awful", "boring", "cold", "stupid", "slow", "empty", "film"],
    }
    random, labels = np.random.default_rng(seed), [[*words][number % 2] for number in range(count)]
    return [" ".join(random.choice(words[label], 12)) for label in labels], labels


def checks(count, others=()):
    """Each gives an array with a row for each input, or one row in all."""
    pixels, texts = labelled_images(count, 1)[0], labelled_texts(count, 1)[0]
    grey = pixels[..., :1].repeat(3, axis=1).repeat(2, axis=2)

    def features(client, inputs, encoder):
        return client.features(inputs, encoder=encoder)

    def views(client, encoder):
        return np.concatenate(client.views(pixels, VIEWS[::5], encoder=encoder).views)

    def mean_draws(client, encoder, draws):
        return np.mean(client.samples(pixels, 0.25, draws, encoder=encoder).samples, axis=1)

    def radii(client, inputs, encoder, method=None):
        return client.f2iperturb(inputs, [0.2] * count, encoder=encoder, method=method)[None]

    def attacked(client):
        job = client.submit_f2iperturb(pixels, [0.2] * count, encoder=SEARCHED, attack=True)
        return job.results().column("attack_radius")[None]

    def verified(client, verifier):
        found = client.verify(pixels, encoder=SEARCHED, negatives=1, verifier=verifier)
        return found.column("radius")[None]

    for encoder, inputs, allowed in [
        (BOUNDED, pixels, FLOAT64),
        (PHOTOS, grey, FLOAT32),
        (SYNONYMS, texts, FLOAT64),
        (TEXTS, texts, FLOAT32),
        *((name, pixels, FLOAT32) for name in others),
    ]:
        yield Check("features", encoder, partial(features, inputs=inputs, encoder=encoder), allowed)
    for encoder, allowed in [(BOUNDED, FLOAT64), *((name, BFLOAT16) for name in (PHOTOS, *others))]:
        yield Check("views", encoder, partial(views, encoder=encoder), allowed)
    for encoder, draws in (BOUNDED, 200), (PHOTOS, 16):
        yield Check("samples", encoder, partial(mean_draws, encoder=encoder, draws=draws), VOTES)
    for method, encoder in ("lipschitz", BOUNDED), ("crown", SEARCHED), ("local", SEARCHED):
        ask = partial(radii, inputs=grey, encoder=encoder, method=method)
        yield Check("f2iperturb", method, ask, SEARCH)
    yield Check("f2iperturb", "attack", attacked, SEARCH)
    yield Check("f2iperturb", SYNONYMS, partial(radii, inputs=texts, encoder=SYNONYMS), FLOAT64)
    for verifier in "lipschitz", "crown", "beta-crown":
        yield Check("verifications", verifier, partial(verified, verifier=verifier), SEARCH)
    for certifier, labelled, fields, allowed in [
        ("noise", labelled_images, {"encoder": BOUNDED, "radius": 0.25}, SEARCH),
        ("masks", labelled_images, {"encoder": BOUNDED, "threat": "sticker"}, FLOAT64),
        ("partitions", labelled_images, {"encoder": PHOTOS, "threat": "poison", "radius": 1}, 0),
        ("edits", labelled_texts, {"encoder": TEXTS, "threat": "edits", "radius": 1}, 0),
    ]:
        data = labelled(TRAINING_INPUTS, 0), labelled(count, 1)
        yield from hosted_checks(certifier, *data, fields, allowed)


def hosted_checks(certifier, train, test, fields, allowed):
    """Both sides predict with the CPU's head, and so with the same keyed noise."""
    trainers = iter(("cpu", "device"))

    def right_radii(results, answer):
        is_right = np.equal([values[answer] for values in results.values], test[1])
        return np.where(is_right, results.column("radius"), -1)[None]

    def trained(client):
        name = f"{certifier}-{next(trainers)}"
        job = client.submit_train(name, train, test, certifier=certifier, seed=0, **fields)
        return right_radii(job.finish("Training"), "prediction")

    def predicted(client):
        return right_radii(client.predict(f"{certifier}-cpu", test[0]), "label")

    yield Check("trainings", certifier, trained, VOTES if certifier == "noise" else allowed)
    yield Check("predictions", certifier, predicted, allowed)


def difference(wanted, found):
    """Of the row that differs most, as a share of its length. NaN unless both are whole."""
    if wanted is None or found is None or wanted.shape != found.shape:
        return np.nan
    return np.max(np.linalg.norm(found - wanted, axis=1) / np.linalg.norm(wanted, axis=1))


def answers_on(device, stack, all_checks):
    """Each check's answer, or None, and its seconds."""
    stack.environment["REAAS_DEVICE"] = device
    stack.start(*WORKERS)
    wanted = [(device,)] * len(WORKERS)
    wait_until(lambda: stack.rows("SELECT device FROM workers") == wanted, f"{device} workers", 180)
    client, answers = Client(stack.url, stack.key("alice")), []
    for check in all_checks:
        print(f"{device}: {check.kind}, {check.name}", file=sys.stderr)
        started, found = time.perf_counter(), None
        try:
            found = np.asarray(check.ask(client), np.float64)
        except ReaasError as error:
            print(f"It failed: {error}", file=sys.stderr)
        answers.append((found, time.perf_counter() - started))
    stack.stop(*WORKERS)
    return answers


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--inputs", type=int, default=4, help="In each job")
    arguments = parser.parse_args()
    try:
        arguments.device = choose_device(arguments.device)
    except ReaasError as error:
        sys.exit(str(error))
    others = {file.stem: file for file in arguments.files}
    all_checks = list(checks(arguments.inputs, others))
    files = {name: path for name, path in bundled_encoders() if name in (BOUNDED, SYNONYMS)}
    with (
        tempfile.TemporaryDirectory() as folder,
        running_stack(Path(folder), encoders=files | others, parts=("api", "scheduler")) as stack,
    ):
        stack.add_encoder(SEARCHED, save_tiny_encoder(stack.home / "tiny.safetensors"))
        for name in PHOTOS, TEXTS:
            register(stack.database, name, READY_MADE[name].prepare())
        sides = [answers_on(device, stack, all_checks) for device in ("cpu", arguments.device)]
        for line in stack.log.read_text().splitlines():
            if '"level": "warning"' in line or '"level": "error"' in line:
                print(line, file=sys.stderr)
    print_row("Kind", "Of", "cpu", arguments.device, "Difference", "Allowed", "Agree")
    print_row(*["---"] * 7)
    agreed = []
    for check, *both in zip(all_checks, *sides, strict=True):
        answers, seconds = zip(*both, strict=True)
        agreed.append((found := difference(*answers)) <= check.allowed)
        times = (f"{taken:.2f} s" for taken in seconds)
        print_row(check.kind, check.name, *times, f"{found:.1e}", check.allowed, agreed[-1])
    sys.exit(not all(agreed))


if __name__ == "__main__":
    main()
