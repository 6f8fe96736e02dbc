import base64
import io
import json
import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from db import tables
from db.customers import accounts
from reaas.report.radius_text import ceiled, floored
from tests.client.files import encoded
from tests.hosted.heads import altered, head_file, host
from tests.pages.browsing import (
    MARKUP,
    act,
    download,
    embedded_only,
    fits_a_phone,
    follow,
    press,
    rows,
    said,
    sign_in,
)
from tests.support.tiny import png_input, random_images


def classify(site, page):
    """The result that the page leads to, and the label and radius as it shows them."""
    press(page, "Classify")
    site.work()
    expect(page.locator("#answer")).to_be_visible()
    result = json.loads(download(page, "Download the signed certificate").read_text())
    return result, page.locator(".tile b").all_inner_texts()


def shown_pixels(page, title):
    source = page.get_by_alt_text(title).get_attribute("src").partition(",")[2]
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(source)))) / 255


def test_the_figures_beside_a_large_photograph_are_of_all_of_it(site, page):
    # Its middle is flat, so that shifting the middle alone would change nothing.
    photo = np.full((900, 1500, 3), 128, np.uint8)
    photo[:100, ::2] = 250
    file = {"name": "photo.png", "mimeType": "image/png", "buffer": encoded(photo)}
    host(site.http("alice"), "pets", head_file(site))
    sign_in(page, f"{site.url}/console/classifiers/pets", site.stack.key("alice"))
    page.get_by_label("Drop a photograph here").set_input_files(file)
    result, _ = classify(site, page)
    radius = result["radius"]
    levels = floored(255 * radius / photo.size**0.5)
    assert f"every value by {levels} of 255 levels" in page.inner_text("#answer")
    brighter, *_, shifted = rows(page, "everyday")
    sizes = photo.size**0.5 / 255, np.linalg.norm(np.diff(photo / 255, axis=1))
    assert [brighter[1:], shifted[1:]] == [
        [ceiled(size), "yes" if size < radius else "no"] for size in sizes
    ]


def test_a_photograph_gets_its_label_its_radius_and_a_change_of_that_size(site, page):
    def choose(content):
        file = {"name": "photo.png", "mimeType": "image/png", "buffer": content}
        page.get_by_label("Drop a photograph here").set_input_files(file)

    host(site.http("alice"), "pets", head_file(site))
    digest = site.http("alice").get("/v1/classifiers/pets").json()["digest"]
    sign_in(page, f"{site.url}/console/classifiers", site.stack.key("alice"))
    follow(page, "Try it")
    choose(b"not a picture")
    press(page, "Classify")
    assert "does not decode" in said(page) and site.count("jobs") == 0
    follow(page, "Go back")
    [image] = random_images(1, side=256)
    choose(base64.b64decode(png_input(image)["image"]))
    result, (label, radius) = classify(site, page)
    assert (label, radius) == (result["label"], floored(result["radius"])) and result["certificate"]
    assert np.array_equal(shown_pixels(page, "Your picture"), image / 255)
    change = shown_pixels(page, "Changed in one spot") - image / 255
    assert np.linalg.norm(change) == pytest.approx(result["radius"], rel=0.05)
    assert rows(page, "everyday")[-1][::2] == ["Shifted sideways by one pixel", "no"]
    assert digest in page.inner_text("#about") and fits_a_phone(page)

    site.backdate(tables.uploads.c.expires_at)
    follow(page, "this job")
    follow(page, f"{digest[:12]}…")
    assert site.count("jobs") == 1 and "no longer kept" in page.content()
    assert act(page, "Delete", "Delete it") == "Deleted the classifier 'pets'."
    assert site.http("alice").get("/v1/classifiers").json() == {"data": []}


def test_a_text_gets_its_label_and_as_many_words_changed_as_its_radius(site, page):
    host(
        site.http("alice"),
        "moods",
        altered(head_file(site, "words"), lambda _, it: it["1.bias"][0].add_(20)),
    )
    sign_in(page, f"{site.url}/console/classifiers/moods", site.stack.key("alice"))
    page.get_by_label("Text").fill(f"A very good film, a nice plot {MARKUP}")
    result, (label, radius) = classify(site, page)
    assert (label, int(radius.split()[0])) == (result["label"], result["radius"])
    assert page.locator("ins").count() == result["radius"] > 0
    assert page.locator("blockquote").inner_text().endswith(MARKUP)
    assert page.locator("img").count() == 0 and fits_a_phone(page)


DROP = """(target, bytes) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], "photo.png", {type: "image/png"}));
    const options = {dataTransfer, bubbles: true, cancelable: true};
    return ["dragover", "drop"].map(type => target.dispatchEvent(new DragEvent(type, options)));
}"""


@embedded_only
def test_a_page_keeps_to_its_version_and_says_what_radius_was_asked_for(site, page):
    def drop_beside_the_box():
        photo = list(encoded(random_images(1)[0]))
        assert page.locator("h1").evaluate(DROP, photo) == [False, False]  # both were taken

    alice, settings = site.http("alice"), {"sigma": 0.25, "radius": 0.1}
    noisy = head_file(site, certifier="noise", settings=settings)
    old = altered(noisy, lambda _, tensors: tensors["1.bias"][0].add_(20))
    host(alice, "pets", old)
    digest = alice.get("/v1/classifiers/pets").json()["digest"]
    sign_in(page, f"{site.url}/console/classifiers/pets", site.stack.key("alice"))
    host(alice, "pets", altered(old, lambda header, _: header.update(classes=["x", "y", "z"])))
    drop_beside_the_box()
    page.get_by_label("Radius to prove").fill("5000000")
    _, (label, _) = classify(site, page)
    assert label == "cat" and "Its classes: cat," in page.inner_text("#try")
    asked = page.inner_text("#asked")
    assert "a radius of 5000000," in asked and "less, such as the 0.1" in asked
    assert "no guarantee" not in page.content() and "an earlier version" in page.content()

    site.change(
        accounts.set_quotas, "alice", queries=site.rows("SELECT queries FROM jobs")[0][0] + 1
    )
    drop_beside_the_box()
    press(page, "Classify")
    assert re.fullmatch(r"This job needs 300 queries, .* quota of \d+ has 1 left\.", said(page))
    site.change(accounts.set_quotas, "alice", queries=None)
    follow(page, "Go back")
    drop_beside_the_box()
    page.get_by_label("Radius to prove").fill("0.1")
    _, (label, _) = classify(site, page)
    assert label == "cat" and page.locator("#asked").count() == 0

    alice.delete(f"/v1/classifiers/{digest}")
    follow(page, "this job")
    assert f"{digest[:12]}…, which has been deleted" in page.inner_text("#job")
    assert page.locator("#job a[href*=classifiers]").count() == 0
