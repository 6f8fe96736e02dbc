"""What a hosted head for edits takes for a word, and what the service keeps of its words."""

import hashlib
import random

import pytest
import safetensors.numpy
import torch

from tests.hosted.conftest import embedded_only
from tests.hosted.heads import head_file, host, predict, sdk_of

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
