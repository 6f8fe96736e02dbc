"""Run in an empty folder, with the code of ef1a60e first on PYTHONPATH."""

import csv
import gzip
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx
import torch
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from PIL import Image
from reaas.heads import mlp
from tests.support.stack import Stack
from tests.support.tiny import png_input, save_tiny_encoder
from typer.testing import CliRunner

import reaas
from db import signing
from models import save_encoder
from models.pretrained import vision
from models.pretrained.adapter import load_adapter, save_adapter
from service.cli import app
from tests.edits.texts import VOCABULARY, topic_texts
from tests.pretrained.folders import image_folder, text_folder
from tests.service.stepped import SteppedService, job, results, submit, upload
from tests.text.encoders import random_encoder

USAGE = "/v1/usage?from=2000-01-01&to=2999-01-01&by=encoder,kind,method"
RUNS = {
    "margin": ("images", {"encoder": "bounded"}),
    "crown": ("images", {"encoder": "bounded", "head": "mlp", "certifier": "crown"}),
    "smoothing": ("images", {"encoder": "bounded", "head": "mlp", "certifier": "smoothing"}),
    "noise": ("images", {"encoder": "adapted", "certifier": "noise", "sigma": 0.25}),
    "edits": ("topics", {"encoder": "sentences", "certifier": "edits", "radius": 2}),
    "synonyms": ("reviews", {"encoder": "pooled"}),
}
random = np.random.default_rng(0)


def save_zipped(name, content):
    Path(name).parent.mkdir(exist_ok=True)
    Path(f"{name}.gz").write_bytes(gzip.compress(content, mtime=0))


def write_texts(path, texts, labels):
    with Path(path).open("w", encoding="utf-8") as file:
        rows = [("text", "label"), *zip(texts, labels, strict=True)]
        csv.writer(file, lineterminator="\n").writerows(rows)


def save_data(split, count, seed):
    for index in range(count):
        name, tint = [("red", (190, 20, 20)), ("blue", (20, 20, 190))][index % 2]
        folder = Path(f"{split}/images/{name}")
        folder.mkdir(parents=True, exist_ok=True)
        pixels = (random.integers(0, 40, (10, 10, 3)) + tint).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{index}.png")
    texts, labels = topic_texts(count * 3 // 2, seed, length=16)
    # Words that later tokenisers read otherwise.
    odd = [" O'Brien's İstanbul", " FR€E 海の波 🌊", " naïve b!ll€d"]
    write_texts(f"{split}/topics.csv", [text + odd[i % 3] for i, text in enumerate(texts)], labels)
    openings = ["Plot, plot, plot: very nice", "Not, not, not: isn't naïve"]
    others = ["хорошо", "simple", "but", "not", "very", "film", "unheard"]
    texts = [f"{openings[i % 2]} {' '.join(random.choice(others, 2))}" for i in range(count)]
    write_texts(f"{split}/reviews.csv", texts, [["good", "bad"][i % 2] for i in range(count)])


def data(split, name):
    return f"{split}/{name}" if name == "images" else f"{split}/{name}.csv"


def save_onnx(path):
    """Sigmoid has no bounds, so onnxruntime runs it."""
    helper, weight = onnx.helper, random.normal(size=(4, 3, 4, 4)).astype("float32") / 4
    graph = helper.make_graph(
        [helper.make_node("Conv", ["x", "w"], ["c"]), helper.make_node("Sigmoid", ["c"], ["y"])],
        "tiny",
        [helper.make_tensor_value_info("x", 1, [1, 3, 4, 4])],
        [helper.make_tensor_value_info("y", 1, [1, 4, 1, 1])],
        [onnx.numpy_helper.from_array(weight, "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    onnx.save(model, path)
    return path


def thin_out(path):
    """The denoiser has 600,000 weights. With one in 101 of its inner ones left, it packs small."""
    adapter = load_adapter(path)
    for tensor in adapter.tensors.values():
        if tensor.numel() > 5000:
            tensor.view(-1)[torch.arange(tensor.numel()) % 101 > 0] = 0
    content = {name: tensor.clone() for name, tensor in adapter.tensors.items()}
    save_adapter(replace(adapter, tensors=content), path, {"images": 22})
    save_zipped(path, path.read_bytes())


def add_encoders(stack):
    def command(*arguments):
        own = {name: value for name, value in stack.environment.items() if "REAAS_" in name}
        done = CliRunner().invoke(app, [*map(str, arguments)], env=own, catch_exceptions=False)
        assert done.exit_code == 0, done.output

    save_encoder(random_encoder("pooled", max_words=8), "pooled")
    image_folder(Path("model"))
    # The release read an omitted `image_mean` as 0, and such an encoder must keep its features.
    bare = image_folder(Path("bare"), "resnet")
    (bare / "preprocessor_config.json").write_text('{"size": {"height": 16, "width": 16}}')
    sources = {
        "bounded": save_tiny_encoder(Path("bounded")),
        "pooled": "pooled",
        "plain": "model",
        "unnormalised": bare,
        "sentences": text_folder(Path("bert"), words=VOCABULARY, max_tokens=48),
        "onnx": save_onnx("tiny.onnx"),
    }
    for name, source in sources.items():
        command("encoders", "add", name, source)
    command("adapt", "plain", "train/images", "--out", "adapter.safetensors", "--minutes", 0.2)
    thin_out(Path("adapter.safetensors"))
    command("encoders", "add", "adapted", "model", "--adapter", "adapter.safetensors")
    command("encoders", "default", "bounded")
    command("encoders", "default", "pooled")
    keys = {name: stack.key(name) for name in ("alice", "carol", "suspended", "revoked")}
    command("keys", "revoke", keys["revoked"])
    command("accounts", "suspend", "suspended")
    command("accounts", "set", "alice", "--queries", 100_000, "--seconds", 5000)
    return keys | {"admin": stack.key("ops", admin=True)}


def new_signing_key(service, number):
    key = Ed25519PrivateKey.from_private_bytes(b"THROWAWAY KEY, ONLY FOR TESTS: %d" % number)
    with patch.object(signing, "Ed25519PrivateKey") as keys:
        keys.generate.return_value = key
        service.change(signing.rotate_key)


def requests(http):
    files = sorted(Path("test/images").glob("*/*.png"))
    pixels = np.stack([np.asarray(Image.open(file)) for file in files])
    inputs = {"images": {"upload": upload(http, pixels)}}
    for name in ("topics", "reviews"):
        with Path(f"test/{name}.csv").open(encoding="utf-8") as file:
            inputs[name] = {"inputs": [{"text": row["text"]} for row in csv.DictReader(file)]}
    jobs = {
        f"{name} predictions": ("predictions", inputs[kind] | {"classifier": name})
        for name, (kind, _) in RUNS.items()
    }
    for name in ("bounded", "plain", "adapted", "unnormalised", "onnx"):
        jobs[f"{name} features"] = ("features", inputs["images"] | {"encoder": name})
    jobs["sentences features"] = ("features", inputs["topics"] | {"encoder": "sentences"})
    jobs["pooled features"] = ("features", inputs["reviews"] | {"encoder": "pooled"})
    for name in ("plain", "adapted"):  # with so little noise, a draw shows the weights alone
        faint = {"encoder": name, "sigma": 1e-6, "count": 2}
        jobs[f"{name} draws"] = ("samples", inputs["images"] | faint)
    signed = {"inputs": [png_input(pixels[0], id="one")], "feature_radii": [0.5], "sign": True}
    jobs["signed radii"] = ("f2iperturb", signed)
    return jobs


def answers(http, ids):
    return {
        "jobs": {name: job(http, job_id) for name, job_id in ids.items()},
        "results": {name: results(http, job_id) for name, job_id in ids.items()},
        "usage": http.get(USAGE).raise_for_status().json()["data"],
    }


def sign_folder(service, name, classifier):
    own = {"REAAS_URL": service.stack.url, "REAAS_API_KEY": service.stack.key("alice")}
    inputs = data("test", RUNS[classifier][0])
    command = ["predict", inputs, "--classifier", classifier, "--out", f"signed/{name}"]
    command = [sys.executable, "-P", "-m", "reaas.cli", *command]
    with subprocess.Popen(command, env=os.environ | own) as process:
        while process.poll() is None:
            service.work()
            try:
                process.wait(0.2)
            except subprocess.TimeoutExpired:
                continue
    assert process.returncode == 0


def save_home(stack):
    for name in ("reaas.sqlite", "broker.sqlite"):
        with closing(sqlite3.connect(stack.home / name)) as database:
            database.execute("VACUUM INTO ?", [str(stack.home / f"{name}.copy")])
        save_zipped(f"home/{name}", (stack.home / f"{name}.copy").read_bytes())
    stack.command("backup", stack.home / "backup")
    save_zipped("backup.sqlite", (stack.home / "backup").read_bytes())


def certify(service):
    client, wait = reaas.Client(service.stack.url, service.stack.key("carol")), reaas.Job.wait

    def work_and_wait(self, *arguments, **options):
        service.work()
        return wait(self, *arguments, **options)

    with patch.object(reaas.Job, "wait", work_and_wait):
        for name, (kind, options) in RUNS.items():
            paths = data("train", kind), data("test", kind), f"certify/{name}"
            reaas.certify(*paths, client=client, **options)
            Path(f"certify/{name}/report.html").unlink()  # nothing reads it back


def main(home):
    mlp.WIDTH = 12  # at 256, a head would take 270 KB
    vision.has_bfloat16 = lambda _: False  # so that the record does not depend on the processor
    torch.manual_seed(0)
    save_data("train", 24, seed=1)
    save_data("test", 4, seed=2)
    stack = Stack(home, retention_days=36_500, max_wait_seconds=1)
    with closing(SteppedService(stack)) as service:
        keys, http = add_encoders(stack), service.http("alice")
        new_signing_key(service, 1)
        stack.start("api")
        certify(service)
        alice = reaas.Client(stack.url, keys["alice"])
        alice.add_classifier("margin", "certify/crown")  # an earlier version of that name
        for name in RUNS:
            alice.add_classifier(name, f"certify/{name}")
        jobs = requests(http)
        ids = {name: submit(http, route, name, **body) for name, (route, body) in jobs.items()}
        service.work()
        sign_folder(service, "retired-key", "margin")
        new_signing_key(service, 2)
        for name in RUNS:
            sign_folder(service, name, name)
        stack.stop("api")
        stack.environment["REAAS_MAX_INPUTS"] = "3"
        stack.start("api")
        sign_folder(service, "several-jobs", "margin")
        Path("provider.json").write_text(json.dumps(alice.signing_keys(), indent=2) + "\n")
        stack.stop("api")
        for name, (route, body) in jobs.items():
            ids[f"queued {name}"] = submit(http, route, **body)
        pages = ["uploads", "webhooks/secret", "encoders", "account", "classifiers"]
        saved = {page: http.get(f"/v1/{page}").raise_for_status().json() for page in pages}
        saved |= answers(http, ids)
        save_home(stack)
        service.work()
        record = {"keys": keys, "requests": jobs, "saved": saved, "end": answers(http, ids)}
        save_zipped("answers/home.json", json.dumps(record, indent=1).encode())
    for name in ("train", "bare", "bert"):
        shutil.rmtree(name)
    for name in ("bounded", "pooled", "tiny.onnx", "adapter.safetensors"):
        Path(name).unlink()


with tempfile.TemporaryDirectory() as folder:
    main(Path(folder))
