"""What a hosted head for edits takes for a word, and what the service keeps of its words."""

import hashlib
import random
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
import torch

from reaas import verify_certificate
from reaas.certification.head import parse_head
from reaas.certification.methods.edits.method import ByEdits
from reaas.certification.methods.edits.spelling import SPELLING_ROWS
from reaas.certification.plain import PlainHead
from reaas.errors import ReaasError
from tests.hosted.conftest import embedded_only
from tests.hosted.heads import (
    altered,
    file_of,
    guarded_head,
    head_file,
    host,
    predict,
    sdk_of,
    served,
)

pytestmark = embedded_only
# The votes are all but 0 or 1, and the words are in the order of a text.
OFFSETS = {
    "words": torch.tensor([*"good\nbad\nfilm\n好".encode()], dtype=torch.uint8),
    "word_offsets": 120 * torch.eye(3)[[0, 1, 2, 0]] - 60,
}


@pytest.fixture
def head_of(service, words):
    service.stack.add_encoder("words", words)
    return lambda tokeniser: head_file(
        service, "words", certifier="edits", settings={"tokeniser": tokeniser}, tensors=OFFSETS
    )


@pytest.fixture
def guarded_file(service, words):
    service.stack.add_encoder("words", words)
    return lambda head: file_of(head, served(service, "words").digest)


def answers(service, http, texts):
    return predict(service, http, "mine", inputs=[{"text": text} for text in texts])[1]


def test_words_changed_in_any_way_within_the_radius_change_no_label(service, alice, head_of):
    host(alice, "mine", head_of(3))
    chance, texts = random.Random(0), []
    for joint in ("'", ".", "€", "!", "\u200b", "\u200a", "\x1f", "<br>", "😀", "。"):
        words = [joint.join(["bad"] * 30)] * 2 + ["good"] * 3
        texts.append(" ".join(chance.sample(words, 5)))
    first, *changed, beyond = answers(
        service, alice, ["good " * 5, *texts, "bad bad bad good good"]
    )
    assert first["radius"] == 2 and beyond["label"] != first["label"]
    assert {(row["label"], row["words"]) for row in changed} == {(first["label"], 5)}


@pytest.mark.parametrize(("tokeniser", "counts"), [(2, [4, 1]), (3, [1, 5])])
def test_a_head_keeps_its_tokeniser(service, alice, head_of, tokeniser, counts):
    host(alice, "mine", head_of(tokeniser))
    assert [row["words"] for row in answers(service, alice, ["b.a.d.x", "好" * 5])] == counts


def test_the_densest_texts_stay_within_their_bill_and_the_limit(service, alice, head_of):
    host(alice, "mine", head_of(3))
    many = ",".join(map(str, range(30_000)))
    rows = answers(service, alice, ["一二三四五", many, "a,b,c,d,e " * 5000])
    assert [row.get("queries") for row in rows] == [5, 8, None]
    assert "20,000 words or parts" in rows[2]["error"]


def test_the_words_of_an_older_head_are_kept_sorted(service, alice, head_of, tmp_path, monkeypatch):
    content, client, said = head_of(2), sdk_of(service, "alice"), []
    monkeypatch.setattr(client.progress, "say", said.append)
    (tmp_path / "older").write_bytes(content)
    hosted = client.add_classifier("mine", tmp_path / "older")
    assert "sorted this head's words" in said.pop()

    tensors = safetensors.numpy.load(content)
    tensors["words"] = tensors["words"].copy()
    tensors["words"].data[:] = "bad\nfilm\ngood\n好".encode()
    tensors["word_offsets"] = tensors["word_offsets"][[1, 2, 0, 3]]
    with safetensors.safe_open(tmp_path / "older", "np") as older:
        safetensors.numpy.save_file(tensors, tmp_path / "sorted", older.metadata())
    assert hosted.digest == hashlib.sha256((tmp_path / "sorted").read_bytes()).hexdigest()
    assert client.add_classifier("mine", tmp_path / "sorted").versions == [hosted.digest]
    assert not said
    rows = answers(service, alice, ["good", "bad", "film"])
    assert [row["label"] for row in rows] == hosted.classes


def test_padding_neither_turns_nor_silently_voids_a_guarded_label(service, alice, guarded_file):
    # To this plain head, every text is unknown.
    plain = PlainHead(*map(np.float32, (np.zeros((2, 3)), [5, 0], np.eye(3)[:1], [0])))
    host(alice, "mine", guarded_file(replace(guarded_head(unknown=0.1), plain=plain)))
    spam = "bad bad bad bad"
    texts = [spam, "good " * 19_000 + spam, "good", "good " * 20_000 + spam]
    short, padded, other, too_long = answers(service, alice, texts)
    assert [(row["label"], row["radius"]) for row in (short, padded)] == [("spam", 1)] * 2
    assert (other.get("label"), other["declined"]) == (None, "unknown")
    assert too_long.get("label") is None and "20,000 words" in too_long["error"]
    keys = alice.get("/.well-known/jwks.json").json()
    assert verify_certificate(padded["certificate"], keys)["guard"] == "spam"
    assert alice.get("/v1/classifiers/mine").json()["guard"] == "spam"


def test_an_unfit_guard_or_spelling_is_refused_here_and_at_home(alice, guarded_file):
    settings = [{"guard": name} for name in ("eggs", None, ["spam"], 1)] + [{"tokeniser": 2}]
    settings += [{"threshold": size} for size in (None, "3", 0.0, -1.0, 1e300, float("nan"))]
    files = [guarded_file(guarded_head(**own)) for own in settings]
    fit, table = guarded_file(guarded_head()), torch.zeros(SPELLING_ROWS, 2)
    for unfit in (table[1:], table[:, :1], table + torch.inf):
        tensors = guarded_head().tensors | {"spelling": unfit.contiguous()}
        files.append(guarded_file(replace(guarded_head(), tensors=tensors)))
    files.append(altered(fit, lambda header, _: header["classes"].append("eggs")))
    for content in files:
        assert alice.put("/v1/classifiers/mine", content=content).status_code in (400, 422)
        with pytest.raises(ReaasError, match="damaged"):
            ByEdits.adopt(parse_head(content))
    host(alice, "mine", altered(fit, lambda _, tensors: tensors.update(spelling=table)))
