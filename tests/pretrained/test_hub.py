"""Real models from the hub through the service, and a hub of our own that fails."""

import hashlib
import json
import threading
from dataclasses import replace
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import reaas
from models.encoder import EncoderError
from models.ready import READY_MADE, ReadyMade
from models.registration import prepare_encoder
from models.sources import download
from service.registration import register
from tests.pretrained.folders import (
    add_dense,
    image_folder,
    library_output,
    move_network,
    smooth_images,
    text_folder,
)
from tests.service.conftest import real_servers, servers
from tests.support.servers import free_port
from tests.support.stack import Stack

__all__ = ["real_servers", "servers"]

IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
IMAGE_MODELS = {
    "facebook/dinov2-small": IMAGENET,
    "microsoft/resnet-50": IMAGENET,
    "google/vit-base-patch16-224": ([0.5] * 3, [0.5] * 3),
}
TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PIXELS, TEXTS = smooth_images(2, 224), ["A naïve café, 東京.", "The plot drags on. " * 80]


@pytest.fixture(scope="session")
def real_models(require):
    """By name: the prepared encoder, its inputs, and the library's own features of them."""
    from transformers import AutoModel, AutoTokenizer

    folders = {}
    try:
        folders = {name: download(f"hf:{name}") for name in [*IMAGE_MODELS, TEXT_MODEL]}
    except EncoderError as error:
        require(False, f"the model hub is out of reach: {error}")
    found = {}
    for name, (mean, std) in IMAGE_MODELS.items():
        output = library_output(folders[name], PIXELS, mean, std)
        own = output.last_hidden_state[:, 0] if "vit" in name else output.pooler_output.flatten(1)
        found[name.split("/")[0]] = prepare_encoder(f"hf:{name}"), PIXELS, own
    tokeniser = AutoTokenizer.from_pretrained(folders[TEXT_MODEL])
    batch = tokeniser(TEXTS, padding=True, truncation=True, max_length=256, return_tensors="pt")
    with torch.no_grad():
        tokens = AutoModel.from_pretrained(folders[TEXT_MODEL])(**batch).last_hidden_state
    own = F.normalize((tokens * batch["attention_mask"][..., None]).sum(dim=1))
    return found | {"text-small": (READY_MADE["text-small"].prepare(), TEXTS, own)}


def test_real_models_give_the_library_s_features_with_no_hub(real_models, servers, tmp_path):
    stack = Stack(tmp_path / "home", *servers)
    # Nothing listens there, and the cache is empty.
    stack.environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    stack.environment |= dict.fromkeys(["HF_HOME", "HF_HUB_CACHE"], str(tmp_path / "empty"))
    try:
        stack.start("api", "scheduler", "quick", "search")
        client = reaas.Client(stack.url, stack.key("alice"))
        for name, (prepared, inputs, own) in real_models.items():
            register(stack.database, name, prepared)
            served = torch.tensor(np.array(client.features(inputs, encoder=name)))
            assert F.cosine_similarity(served, own).min() > 0.9999
            assert served.norm(dim=1) == pytest.approx(own.norm(dim=1), rel=1e-3)
    finally:
        stack.close()


def test_pulled_weights_must_match_their_checksum(real_models):
    with pytest.raises(EncoderError, match="do not match their checksum"):
        replace(READY_MADE["text-small"], sha256="0" * 64).prepare()


# The branch moves on after its first file is fetched.
COMMIT, NEWER = "1" * 40, "2" * 40


@pytest.fixture
def own_hub(tmp_path, monkeypatch):
    """Serves one tiny model under any name, and fails in the way that the name says."""
    import huggingface_hub

    folder = image_folder(tmp_path / "model")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = hub_answer(self.path.partition("?")[0], folder)
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            is_cut = "cut" in self.path and "safetensors" in self.path
            if self.command == "GET":
                self.wfile.write(b"" if is_cut else body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        for name in ("hf_hub_download", "snapshot_download"):
            real = getattr(huggingface_hub, name)
            place = {"endpoint": address, "cache_dir": tmp_path / "cache", "token": False}
            monkeypatch.setattr(huggingface_hub, name, partial(real, **place))
        monkeypatch.setattr("time.sleep", lambda _: None)  # between the hub client's retries
        yield server
        server.shutdown()


def hub_answer(path, folder):
    refusals = {"gated": (403, "GatedRepo"), "absent": (404, "RepoNotFound")}
    refusals |= dict.fromkeys(["v9", NEWER], (404, "RevisionNotFound"))
    for word, (status, code) in refusals.items():
        if word in path:
            return status, {"X-Error-Code": code}, b""
    paths = [path for path in folder.rglob("*") if path.is_file()]
    files = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
    if "pickled" in path:
        files["pytorch_model.bin"] = files.pop("model.safetensors")
    digests = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
    if "/tree/" in path:
        rows = [
            {"type": "file", "path": it, "size": len(files[it]), "oid": digests[it]} for it in files
        ]
        return 200, {}, json.dumps(rows).encode()
    if path.startswith("/api/"):
        siblings = [{"rfilename": name} for name in files]
        commit = COMMIT if COMMIT in path else NEWER
        return 200, {}, json.dumps({"id": "a/b", "sha": commit, "siblings": siblings}).encode()
    name = path.partition("/resolve/")[2].partition("/")[2]
    if name not in files:
        return 404, {"X-Error-Code": "EntryNotFound"}, b""
    return 200, {"X-Repo-Commit": COMMIT, "ETag": digests[name]}, files[name]


def test_a_model_from_a_hub_is_the_same_as_from_its_folder(own_hub, tmp_path):
    assert prepare_encoder("hf:org/fine@main").digest == prepare_encoder(tmp_path / "model").digest


@pytest.mark.parametrize("has_config", [True, False])
def test_modules_in_folders_of_their_own_are_downloaded(has_config, own_hub, tmp_path):
    (tmp_path / "model/preprocessor_config.json").unlink()
    add_dense(folder := move_network(text_folder(tmp_path / "model")), 16, 8)
    if not has_config:
        (folder / "config.json").unlink()
    assert prepare_encoder("hf:org/fine").digest == prepare_encoder(folder).digest


def test_a_ready_made_model_takes_the_main_branch_only_where_its_revision_is_absent(
    own_hub, tmp_path, capsys
):
    checksum = hashlib.sha256((tmp_path / "model/model.safetensors").read_bytes()).hexdigest()
    pinned = ReadyMade("", "hf:org/fine", COMMIT, checksum, "")
    digest, main = pinned.prepare().digest, tmp_path / "cache/models--org--fine/refs/main"
    assert not main.exists() and "Note" not in capsys.readouterr().err
    assert replace(pinned, revision=NEWER).prepare().digest == digest
    assert main.exists() and f"so this is {COMMIT}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("org/gated", "is gated: accept its terms"),
        ("org/absent", "the hub has no model org/absent"),
        ("org/fine@v9", "has no revision 'v9'"),
        ("org/pickled", "Pickled weights"),
        ("org/cut", "could not be downloaded"),
        ("not a name", "not of the form hf:ORG/MODEL"),
    ],
)
def test_a_hub_that_fails_gives_the_cause(name, message, own_hub, tmp_path):
    with pytest.raises(EncoderError, match=message):
        prepare_encoder(f"hf:{name}")
    assert not list((tmp_path / "cache").rglob("*.bin"))
