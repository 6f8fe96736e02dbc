"""What hosted predictions repeat, by this code and by ef1a60e: `python -m benchmarks.hosted_work`.

A job by word votes is set beside the features of its distinct words. One small image through a head
by bounds shows the cost of proving norms, and one large photograph by noise that of decoding it.
"""

import argparse
import base64
import csv
import io
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

from benchmarks.client_runs import print_row
from benchmarks.datasets import data_file
from benchmarks.first_result import serving, versions, write_data
from benchmarks.service_setup import WAIT
from reaas.words import split_words

# Each head's data, how much of it, and its flags.
HEADS = {
    "words": ("agnews-test", 60, "--threat edits --radius 1 --tradeoff 0.05"),
    "norms": ("flowers-test", 60, "--encoder pca --tradeoff 0.05"),
    "decoding": ("flowers-test", 60, "--encoder pca --certifier noise --sigma 0.25"),
}
REPEATS = 3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--texts", type=int, default=1000, help="IMDB reviews")
    parser.add_argument("--alone", action="store_true", help="Leave the release out")
    arguments = parser.parse_args()
    with data_file("imdb-test").open() as file:
        texts = [row["text"] for row in csv.DictReader(file)][: arguments.texts]
    print_row("Code", "Job", "Reserved", "Billed", "Billed seconds", "The service's CPU seconds")
    print_row(*["---"] * 6)
    with versions(arguments.alone) as codes:
        for version, code in codes.items():
            for row in measure(code, texts):
                print_row(version, *row)


def measure(code, texts):
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(code, Path(folder) / "home", "text-small") as (environment, http, cpu_seconds),
    ):
        for name in HEADS:
            publish(Path(folder) / name, environment, *HEADS[name])

        def cost(route, **body):
            before, job = cpu_seconds(), http.post(f"/v1/{route}", json=body).raise_for_status()
            held = http.get("/v1/account").json()["quotas"]["queries"]["reserved"]
            job = job.json()
            while not job["finished_at"]:
                job = http.get(f"/v1/jobs/{job['id']}", headers=WAIT).raise_for_status().json()
            assert job["status"] == "succeeded", job
            seconds = f"{job['compute_seconds']:.3f}", f"{cpu_seconds() - before:.2f}"
            return f"{held:,.0f}", f"{job['queries']:,}", *seconds

        parts = sorted({part for text in texts for part in " ".join(split_words(text, 3)).split()})
        words, reviews = ([{"text": text} for text in own] for own in (parts, texts))
        cost("predictions", classifier="words", inputs=reviews[:2])  # so that all is loaded
        yield "Features of the words", *cost("features", encoder="text-small", inputs=words)
        yield f"{len(texts):,} texts", *cost("predictions", classifier="words", inputs=reviews)
        photo = Image.open(next((Path(folder) / "norms").rglob("*.jpg")))
        for name, size in ("norms", (32, 32)), ("decoding", (2000, 1500)):
            photo.resize(size).save(file := io.BytesIO(), "JPEG")
            inputs = [{"image": base64.b64encode(file.getvalue()).decode()}]
            costs = [cost("predictions", classifier=name, inputs=inputs) for _ in range(REPEATS)]
            yield f"One image, again: {name}", "", *costs[-1][1:]


def publish(folder, environment, data, count, flags):
    folder.mkdir()
    command = [sys.executable, "-P", "-m", "reaas.cli", "certify", *flags.split(), "--limit", "2"]
    command += ["--data", write_data(folder, data, count), "--out", folder / "report"]
    command += ["--publish", folder.name]
    subprocess.run(command, env=environment, stdout=sys.stderr, check=True)


if __name__ == "__main__":
    main()
