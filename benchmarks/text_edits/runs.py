"""Accuracy, speed and scale, by the real command. Time is the CPU time of all processes."""

import csv
import json
import os
import subprocess
import sys
from contextlib import suppress

import numpy as np
import psutil

import reaas
from benchmarks.client_runs import peak_megabytes, print_row
from benchmarks.datasets import data_file
from benchmarks.support.shared import ROOT
from benchmarks.support.stack import environment_for
from reaas.data import open_dataset

OUT = ROOT / "out" / "text_edits"
ENCODER = "text-small"
# Data, radius, and the least accuracy and certified accuracy. Tokeniser 3 may cost one point of
# what tokeniser 2 reached: 88.7% and 73.4%, 83.3% and 75.0%, 82.0% and 60.1%.
TARGETS = [("agnews", 2, 0.877, 0.724), ("imdb", 2, 0.823, 0.74), ("imdb", 5, 0.81, 0.591)]
SIZES = (5_000, 15_000, 50_000)


def measured(stack, *arguments):
    """Run `reaas ARGUMENTS`. Returns CPU seconds, the service's included, and its peak MB."""
    command = [sys.executable, "-m", "reaas.cli", *map(str, arguments)]
    environment = environment_for(None, url=stack.url, api_key=stack.key("benchmark"))
    before, peak = cpu_seconds(stack), 0.0
    with subprocess.Popen(command, env=environment, stdout=sys.stderr) as client:
        while client.poll() is None:
            with suppress(OSError, IndexError, subprocess.TimeoutExpired):
                peak = peak_megabytes(client.pid)
                client.wait(0.2)
    if client.returncode:
        sys.exit(client.returncode)
    return cpu_seconds(stack) - before, peak


def cpu_seconds(stack):
    seconds = os.times().children_user + os.times().children_system
    for process in (member for part in stack.processes for member in stack.family(part)):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])
    return seconds


def certified(stack, train, test, out, *flags):
    data = ["--train", train, "--test", test, "--encoder", ENCODER, "--out", OUT / out]
    return measured(stack, "certify", *data, "--overwrite", *flags)


def results(stack):
    """Only agnews is compared with an ordinary head; a second radius reuses the first's words."""
    load_model(stack)
    print_row("Data", "R", "Accuracy", "Certified at 1, 2, 3, 5, 10", "Queries", "CPU seconds")
    earlier, met = {}, True
    for data, radius, accuracy, certified_accuracy in TARGETS:
        out, flags = f"{data}-{radius}", ["--radius", radius, *earlier.get(data, ())]
        flags += ["--whole-texts", 800] if data == "agnews" else []
        files = data_file(f"{data}-train"), data_file(f"{data}-test")
        seconds, _ = certified(stack, *files, out, *flags)
        (OUT / out / "seconds.txt").write_text(str(seconds))
        earlier[data] = ["--words-from", OUT / out]
        summary = json.loads((OUT / out / "summary.json").read_text())
        shares = summary["certified_accuracy"]
        curve = ", ".join(f"{shares[name]:.1%}" for name in sorted(shares, key=int))
        queries = summary["queries_spent"]["total"]
        print_row(data, radius, f"{summary['accuracy']:.1%}", curve, queries, f"{seconds:.0f}")
        met &= summary["accuracy"] >= accuracy and shares[str(radius)] >= certified_accuracy
    return met


def load_model(stack):
    with reaas.Client(stack.url, stack.key("benchmark")) as client:
        client.features(["ready"], encoder=ENCODER)


def agnews():
    parts = [open_dataset(data_file(f"agnews-{split}")) for split in ("train", "test")]
    return [row for part in parts for row in zip(part, part.labels, strict=True)]


def written(name, rows):
    with (OUT / name).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    return OUT / name


def speed(stack):
    """The whole run of `results` on agnews, against only embedding its texts."""
    load_model(stack)
    flags = ["--encoder", ENCODER, "--out", OUT / "whole.npz", "--overwrite"]
    whole, _ = measured(stack, "features", written("whole.csv", agnews()), *flags)
    votes = float((OUT / "agnews-2" / "seconds.txt").read_text())
    print_row(f"Certifying: {votes:.0f} s", f"embedding: {whole:.0f} s", f"{votes / whole:.2f}")
    return votes <= whole


def scale(stack):
    """Texts are drawn again from agnews, whose words are bought: this is the client's part."""
    rows, random, costs = agnews(), np.random.default_rng(0), []
    print_row("Texts", "CPU seconds", "Client's peak, MB")
    for size in SIZES:
        drawn = [rows[i] for i in random.integers(len(rows), size=size)]
        files = written("train.csv", drawn[size // 5 :]), written("test.csv", drawn[: size // 5])
        flags = ["--words-from", OUT / "agnews-2"]
        costs.append(certified(stack, *files, "scale", *flags))
        print_row(size, *(f"{cost:.1f}" for cost in costs[-1]))
    return all(np.divide(costs[-1], costs[-2]) <= 1.1 * SIZES[-1] / SIZES[-2])
