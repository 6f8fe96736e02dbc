"""Trying a classifier in the console: what a browser need not be started for."""

import base64

import numpy as np
import pytest
import torch

from api.console import radius
from db.catalog import encoders
from models.files import save_encoder
from reaas.certification.methods.edits.votes import word_offsets
from reaas.report.radius_text import ceiled
from tests.hosted.heads import altered, head_file, host
from tests.operations.signing_in import csrf, session
from tests.service.stepped import inputs, submit, upload
from tests.support.tiny import png_input, random_images
from tests.text.encoders import random_encoder

pytestmark = pytest.mark.parametrize("servers", ["embedded"], indirect=True)
PAGE = "/console/classifiers/pets"


@pytest.fixture
def console(service, alice):
    host(alice, "pets", head_file(service))
    return session(service, "console", "alice")[0]


def test_a_form_sent_twice_is_one_job_and_another_picture_in_it_is_another(service, console):
    def send(image):
        form = {"csrf": csrf(console, "console"), "once": "same"}
        answer = console.post(PAGE, data=form, files={"photograph": image})
        return answer.headers.get("Location", answer.text)

    first, second = (base64.b64decode(it["image"]) for it in inputs(2))
    assert send(first) == send(first) != send(second)
    assert "Choose a photograph" in send(b"")
    cut_short = send(first[:-40])
    service.work()
    assert service.count("jobs") == 3 and "Nothing was billed" in console.get(cut_short).text


def test_a_jobs_metadata_shows_no_picture_of_another_account(service, alice, console):
    for owner, is_shown in (("alice", True), ("bob", False)):
        named = {"console_upload": upload(service.http(owner), random_images(1))}
        job_id = submit(alice, "predictions", classifier="pets", inputs=inputs(1), metadata=named)
        service.work()
        assert ("Your picture" in console.get(PAGE, params={"job": job_id}).text) == is_shown
    assert console.get(PAGE, params={"job": submit(alice, inputs=inputs(1))}).status_code == 404


def test_a_classifier_whose_encoder_is_retired_says_so_and_offers_no_trial(service, console):
    assert "Classify" in console.get(PAGE).text
    service.change(encoders.retire_encoder, "tiny")
    page = console.get(PAGE).text
    assert "no longer answers" in page and "Classify" not in page


def test_a_change_is_called_covered_by_its_size_on_the_whole_picture(service, alice):
    sure = altered(head_file(service), lambda _, tensors: tensors["1.bias"][0].add_(5))
    host(alice, "pets", sure)
    console, _ = session(service, "console", "alice")
    photograph = base64.b64decode(png_input(np.zeros((520, 520, 3), np.uint8))["image"])
    form = {"csrf": csrf(console, "console")}
    sent = console.post(PAGE, data=form, files={"photograph": photograph})
    service.work()
    page = console.get(sent.headers["Location"]).text
    assert f">{ceiled((520 * 520 * 3) ** 0.5 / 255)}\n" in page and ">yes<" in page


def test_a_text_is_changed_in_its_longest_words(service):
    assert radius.reworded("很好看", 1, "edits", "", 3) == [
        ("", ""),
        ("很", "any word"),
        ("好看", ""),
    ]
    assert radius.reworded("A superb, long film", 2, "edits", "", 2) == [
        ("A ", ""),
        ("superb", "any word"),
        (", ", ""),
        ("long", "any word"),
        (" film", ""),
    ]


@pytest.mark.parametrize(("tokeniser", "replaced"), [(2, "很好"), (3, "很")])
def test_a_change_is_shown_in_the_words_of_the_head(
    service, alice, console, tmp_path, tokeniser, replaced
):
    save_encoder(random_encoder("pooled"), tmp_path / "words")
    service.stack.add_encoder("words", tmp_path / "words")
    offsets = word_offsets(["好", "很", "很好"], torch.tensor([[60.0, -60, -60]] * 3))
    options = {"certifier": "edits", "settings": {"tokeniser": tokeniser}, "tensors": offsets}
    host(alice, "topics", head_file(service, "words", **options))
    form = {"csrf": csrf(console, "console"), "once": "one", "text": "很好 很好 很好"}
    page = console.post("/console/classifiers/topics", data=form).headers["Location"]
    service.work()
    assert f"<del>{replaced}</del>" in console.get(page).text
