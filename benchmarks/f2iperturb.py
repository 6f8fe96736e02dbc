"""Our methods beside auto_LiRPA's Algorithm 1: `python -m benchmarks.f2iperturb PART ...`.

service     jobs of twelve images through the service, on a network of the paper's shape that
            nothing was tuned on, and on a fully connected one; auto_LiRPA takes the first few
reference   the twelve queries of ../shared/encoders/f2i-reference.csv, and `lipschitz` on
            10,000 images through the service
others      three queries on each of four more networks
batches     each search on 16 images together, against the first four one at a time
bundled     the default encoder's certified radius as a share of the attacked one

Times are CPU seconds on one thread. Through the service, they are those of all its processes and
of the client.
"""

import argparse
import csv
import resource
import tempfile
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import torch

import reaas
from benchmarks.client_runs import print_row
from benchmarks.datasets import data_file
from benchmarks.support.shared import SHARED
from benchmarks.support.stack import running_stack
from models import load_encoder
from models.bundled import bundled_encoders
from models.image.f2iperturb import Queries, attack_radii, f2iperturb
from models.image.f2iperturb.lirpa import algorithm_1, import_auto_lirpa
from models.registration import prepare_encoder
from service.registration import register

OURS = ("crown", "local", "lipschitz", "default")
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.225,)}
OTHERS = {
    "vnn-cifar_base_kw": IMAGENET,
    "vnn-resnet_2b": {"mean": (0.4914, 0.4822, 0.4465), "std": (0.2471, 0.2435, 0.2616)},
    "vnn-mnist-net_256x2": {},
    "rvcl-cifar10-base-adv4": IMAGENET,
}
# The methods, and how many of the images auto_LiRPA takes.
SERVED = {"moco-spectral": (("crown", "local", "best"), 2), "vnn-mnist-net_256x2": (("best",), 12)}


def main():
    parts = {part.__name__: part for part in (service, reference, others, batches, bundled)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=parts)
    torch.set_num_threads(1)
    for part in parser.parse_args().parts:
        parts[part]()


def service():
    """auto_LiRPA runs before and after our jobs, and outside the service, which favours it."""
    import_auto_lirpa()
    header("Encoder", "Method", "Seconds", "Wall", "Faster, times", "Radius, times: least", "Most")
    with serving(*SERVED) as run:
        for name, (methods, count) in SERVED.items():
            pixels = images_for(name)[:12]
            cases = [(name, index, feature_radius_for(name, index)) for index in range(12)]
            feature_radii = [case[2] for case in cases]
            theirs = [timed("auto_LiRPA", query(*case)) for case in cases[: count // 2]]
            ours = {method: run(name, pixels, feature_radii, method) for method in methods}
            theirs += [timed("auto_LiRPA", query(*case)) for case in cases[count // 2 : count]]
            their_radii, their_seconds = np.array(theirs).T
            print_row(name, "auto_LiRPA", f"{their_seconds.mean():.3g}", "", 1, 1, 1)
            for method, (radii, seconds, wall) in ours.items():
                gains = radii[:count] / their_radii
                figures = seconds, wall, their_seconds.mean() / seconds, gains.min(), gains.max()
                print_row(name, method, *(f"{figure:.4g}" for figure in figures))


def reference():
    with (SHARED / "encoders" / "f2i-reference.csv").open() as file:
        rows = list(csv.DictReader(file))
    cases = [
        (row["encoder"], int(row["cifar10_test_index"]), float(row["feature_radius"]))
        for row in rows
    ]
    seconds = compare(cases, [float(row["attack_radius"]) for row in rows])
    pixels = images("cifar10")
    with serving("table13-lipschitz") as run:
        served = run("table13-lipschitz", pixels, np.full(len(pixels), 6.0), "lipschitz")[1]
    print(
        f"\n`lipschitz` through the service: {served * 1e6:.0f} us an input over 10,000 images, "
        f"upload included, {seconds / served:,.0f} times faster than auto_LiRPA"
    )


def others():
    cases = [(name, i, feature_radius_for(name, i)) for name in OTHERS for i in range(3)]
    compare(cases, [attack_radii(query(*case))[0] for case in cases])


def feature_radius_for(name, index):
    """One at which the attack succeeds near 0.25, 0.5 or 1, by turns."""
    # From below: a classifier's outputs level off, and then no attack goes further.
    target, reached, trial = (0.25, 0.5, 1.0)[index % 3], 0.01, 0.01
    for _ in range(5):
        (attacked,) = attack_radii(query(name, index, trial))
        if attacked == np.inf:
            break
        reached, trial = trial, float(f"{trial * min(target / attacked, 10):.3g}")
    return reached


def batches():
    header("Encoder", "Method", "Seconds alone", "In a batch", "Largest difference in radius")
    for name in OTHERS:
        encoder, pixels = registered(name)[0], images_for(name)[:16]
        queries = Queries(encoder, pixels, np.full(len(pixels), 0.3))
        for method in ("crown", "local"):
            alone = np.array([timed(method, query(name, index, 0.3)) for index in range(4)])
            started = time.process_time()
            radii = f2iperturb(queries, method).radii
            seconds = alone[:, 1].mean(), (time.process_time() - started) / len(queries)
            difference = np.abs(radii[:4] / alone[:, 0] - 1).max()
            print_row(name, method, *(f"{taken:.2g}" for taken in seconds), f"{difference:.1e}")


def bundled():
    name, path = bundled_encoders()[0]
    encoder, pixels = load_encoder(prepare_encoder(path).content), images("cifar10")[:32]
    for feature_radius in (0.3, 1.0):
        queries = Queries(encoder, pixels, np.full(len(pixels), feature_radius))
        shares = f2iperturb(queries, "lipschitz").radii / attack_radii(queries)
        low, middle, high = np.percentile(shares, [0, 50, 100])
        print(f"{name}, feature radius {feature_radius}: {middle:.1%} ({low:.1%} to {high:.1%})")


def compare(cases, attacked):
    """Print every query, then each network's ratios. Gives auto_LiRPA's mean seconds."""
    found = {}
    for method in (*OURS, "auto_LiRPA"):
        if method == "auto_LiRPA":
            print(f"Peak memory so far, with our methods only: {peak_megabytes()} MB\n")
            import_auto_lirpa()
        chosen = [registered(case[0])[1] if method == "default" else method for case in cases]
        found[method] = np.array(
            [timed(name, query(*case)) for name, case in zip(chosen, cases, strict=True)]
        )
    theirs = found.pop("auto_LiRPA")
    header("Encoder", "Image", "Feature radius", "auto_LiRPA", *OURS, "Attack")
    for i, case in enumerate(cases):
        cells = (
            f"{figures[i, 0]:.4f} ({figures[i, 1]:.2g} s)" for figures in (theirs, *found.values())
        )
        print_row(*case, *cells, f"{attacked[i]:.3f}")
    print()
    header("Encoder", "Method", "Radius, times", "Least", "Most", "Faster, times", "Of the attack")
    names = np.array([name for name, *_ in cases])
    for name in [*dict.fromkeys(names), "all"]:
        chosen = (names == name) | (name == "all")
        for method, ours in found.items():
            gains = ours[chosen, 0] / theirs[chosen, 0]
            shares = ours[chosen, 0] / np.array(attacked)[chosen]
            assert shares.max() < 1, "a certificate reaches an attack"
            ratios = (f"{gain:.4g}" for gain in (geometric_mean(gains), gains.min(), gains.max()))
            faster = theirs[chosen, 1].sum() / ours[chosen, 1].sum()
            label = (
                f"default, {registered(name)[1]}"
                if method == "default" and name != "all"
                else method
            )
            print_row(name, label, *ratios, f"{faster:,.1f}", f"{geometric_mean(shares):.0%}")
    print(f"\nPeak memory with auto_LiRPA: {peak_megabytes()} MB", flush=True)
    return theirs[:, 1].mean()


def timed(method, queries):
    started = time.process_time()
    radii = algorithm_1(queries) if method == "auto_LiRPA" else f2iperturb(queries, method).radii
    return radii[0], time.process_time() - started


@contextmanager
def serving(*names):
    """Gives a function that runs a job: its radii, and CPU and wall seconds an input."""
    with tempfile.TemporaryDirectory() as home, running_stack(Path(home)) as stack:
        for name in names:
            register(stack.database, name, prepared(name))
        client = reaas.Client(stack.url, stack.key("benchmark"))

        def clocks():
            family = [process for part in stack.processes for process in stack.family(part)]
            served = sum(sum(process.cpu_times()[:2]) for process in family)
            return np.array([served + time.process_time(), time.perf_counter()])

        def run(name, pixels, feature_radii, method):
            # The worker loads torch and the encoder, for an image that is not timed.
            client.f2iperturb(pixels[:1, ::-1], feature_radii[:1], encoder=name, method=method)
            started = clocks()
            radii = client.f2iperturb(pixels, feature_radii, encoder=name, method=method)
            return radii, *(clocks() - started) / len(pixels)

        yield run


def query(name, index, feature_radius):
    return Queries(registered(name)[0], images_for(name)[[index]], np.array([feature_radius]))


def images_for(name):
    return images("mnist" if "mnist" in name else "cifar10")


@cache
def prepared(name):
    path = dict(bundled_encoders()).get(name, SHARED / "encoders" / f"{name}.onnx")
    return prepare_encoder(path, **OTHERS.get(name, {}))


@cache
def registered(name):
    """The encoder, and its default method."""
    return load_encoder(prepared(name).content), prepared(name).facts.default_method


@cache
def images(name):
    pixels = np.load(data_file(f"{name}-test"))["images"]
    return pixels.reshape(*pixels.shape[:3], -1)


def header(*names):
    print_row(*names)
    print_row(*["---"] * len(names))


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


if __name__ == "__main__":
    main()
