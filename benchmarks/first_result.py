"""The README's run on 500 flower photographs, by this code and by ef1a60e:

    python -m benchmarks.first_result

CPU time includes the workers' loading of encoders, but not the service's start. Progress
is read as a log gets it. Other runs are smaller, and check each threat's dry run:

    python -m benchmarks.first_result sticker poison edits synonyms bounds --alone
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path

import httpx
import numpy as np
import psutil
from PIL import Image

from benchmarks.client_runs import print_row
from benchmarks.datasets import data_file
from benchmarks.support import released
from benchmarks.support.shared import ROOT
from benchmarks.support.stack import environment_for, run_command
from service.supervisor import READY, launch, stop

RELEASE = "ef1a60e"
COLUMNS = "Run", "Code", "CPU seconds", "Queries", "Certified", "Longest pause", "Dry run / billed"
# The encoder to pull, the data and how much of it, and the flags.
RUNS = {
    "readme": ("photo-small", "flowers-test", 500, "--radius 0.5"),
    "sticker": ("photo-layers", "flowers-test", 100, "--threat sticker"),
    "poison": ("photo-small", "flowers-test", 200, "--threat poison"),
    "edits": ("text-small", "agnews-test", 500, "--threat edits"),
    "synonyms": (None, "imdb-test", 500, "--threat synonyms"),
    "bounds": (None, "flowers-test", 500, "--radius 0.5 --allow-restricted"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=["readme"], help=", ".join(RUNS))
    parser.add_argument("--alone", action="store_true", help=f"Leave {RELEASE} out")
    arguments = parser.parse_args()
    print_row(*COLUMNS)
    print_row(*["---"] * len(COLUMNS))
    with versions(arguments.alone) as codes:
        for name in arguments.runs:
            for version, code in codes.items():
                print_row(name, version, *measure(code, *RUNS[name]))


@contextmanager
def versions(alone):
    """The folder of each version's code."""
    with tempfile.TemporaryDirectory() as older:
        if not (alone or released.export(older, RELEASE)):
            sys.exit(f"this checkout lacks {RELEASE}")
        yield {"this": ROOT} if alone else {"this": ROOT, RELEASE: Path(older)}


@contextmanager
def serving(code, home, encoder):
    """The service of the code in a folder: a client's environment, HTTP, and its CPU time."""
    environment = released.running(code, environment_for(home))
    if encoder:
        run_command(environment, "encoders", "pull", encoder)
    key = run_command(environment, "keys", "create", "me").stdout.strip()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    process = launch(["up", "--port", "0"], environment, **pipes)

    def cpu_seconds():
        parent, total = psutil.Process(process.pid), 0.0
        for member in (parent, *parent.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += sum(member.cpu_times()[:4])
        return total

    try:
        ready = next(line for line in process.stdout if line.startswith(READY))
        url, headers = ready.removeprefix(READY).split()[0], {"Authorization": f"Bearer {key}"}
        with httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False) as http:
            yield environment | {"REAAS_URL": url, "REAAS_API_KEY": key}, http, cpu_seconds
    finally:
        stop([process], 30)


def measure(code, encoder, data, count, flags):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = [sys.executable, "-P", "-m", "reaas.cli", "certify", *flags.split()]
        command += ["--data", write_data(folder, data, count), "--out", folder / "report"]
        with serving(code, folder / "home", encoder) as (environment, http, service_seconds):
            foreseen = subprocess.check_output([*command, "--dry-run"], env=environment, text=True)
            idle = service_seconds()
            client, pause = watched(command, environment)
            service = service_seconds() - idle
            used = http.get("/v1/account").json()["quotas"]
        summary = json.loads((folder / "report" / "summary.json").read_text())
    said = float(re.search(r"Compute\s+about ([\d,.]+) s", foreseen)[1].replace(",", ""))
    billed = used["seconds"]["used"]
    return [
        f"{client + service:.0f} (client {client:.0f})",
        f"{used['queries']['used']:,.0f}",
        f"{next(iter(summary['certified_accuracy'].values())):.1%}",
        f"{pause:.1f} s",
        f"{said:.1f} / {billed:.1f} = {said / billed:.2f}",
    ]


def watched(command, environment):
    """The command's CPU time, and the longest wait for a line of progress after the first."""
    before, moments = os.times(), []
    pipes = {"stdout": sys.stderr, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as client:
        for line in client.stderr:
            moments.append(time.perf_counter())
            sys.stderr.write(line)
    if client.returncode:
        sys.exit(client.returncode)
    seconds = sum(os.times()[2:4]) - sum(before[2:4])
    return seconds, max(later - earlier for earlier, later in pairwise(moments))


def write_data(folder, name, count):
    """A folder of JPEG files for each class, or a CSV file."""
    source = data_file(name)
    if source.suffix == ".csv":
        (folder / source.name).write_text("".join(source.read_text().splitlines(True)[: count + 1]))
        return folder / source.name
    with np.load(source) as saved:
        images, labels = saved["images"][:count], saved["labels"][:count]
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (own := folder / "photos" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(own / f"{number}.jpg", quality=95)
    return folder / "photos"


if __name__ == "__main__":
    main()
