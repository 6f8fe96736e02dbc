"""Reports, of images and of texts, as Chromium shows them."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import reaas
from tests.client.digits import digits
from tests.client.files import read_results

MARKUP = '"><img src=x onerror=alert(1)><b>'
TRAIN_TEXTS = ["a good film", "very nice", "a bad plot", "not very simple"] * 3
TEST_TEXTS = [f"A good film{MARKUP}", "🙂 very nice", "the plot", "bad " * 20]


@pytest.fixture(scope="module")
def show(require):
    require(shutil.which("chromium"), "chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))

        def opened(folder):
            page, requests = browser.new_page(), []
            page.on("request", lambda request: requests.append(request.url))
            page.goto((folder / "report.html").as_uri())
            assert [url for url in requests if not url.startswith("data:")] == [page.url]
            assert page.locator("img[src=x]").count() == 0
            return page

        yield opened
        browser.close()


def test_an_image_report_shows_its_figures_pictures_and_attack_offline(show, client, tmp_path):
    def marked_up(rows):
        images, labels = digits(rows)
        names = [f"{MARKUP}{value}" for value in labels]
        return {
            "images": images,
            "labels": names,
            "ids": [f"{MARKUP}{n}" for n in range(len(names))],
        }

    options = {"encoder": "deep", "head": "linear", "tradeoff": 0.05, "attack": True}
    train, test = marked_up(slice(300)), marked_up(slice(300, 330))
    summary = reaas.certify(train, test, tmp_path, client=client, **options)
    page = show(tmp_path)
    assert f"{summary['accuracy']:.1%}" in page.locator(".tiles").inner_text()
    assert page.locator("tbody th").all_inner_texts() == sorted(set(test["labels"]))
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [8] * 16
    assert "8 × 8 (30). The encoder sees 32 × 32." in page.locator("dl").inner_text()  # noqa: RUF001

    rows = [row for row in read_results(tmp_path) if row["attack_radius"]]
    shares = [float(row["radius"]) / float(row["attack_radius"]) for row in rows]
    assert page.locator("circle.dot").count() == len(rows) > 20 and max(shares) < 1
    assert f"a median {np.median(shares):.1%}" in page.inner_text("main")

    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_a_text_report_counts_whole_words_and_marks_those_that_may_change(show, client, tmp_path):
    train = (TRAIN_TEXTS, ["+", "+", "-", "-"] * 3)
    summary = reaas.certify(train, TEST_TEXTS, tmp_path, client=client, radii=[1, 2])
    rows = read_results(tmp_path)
    radii = np.array([int(row["radius"]) for row in rows])
    assert [row["replaceable_words"] for row in rows] == ["2", "2", "0", "12"]
    assert {1, 2} & set(radii), "some radius must lie on a mark, which it includes"
    assert summary["certified_share"] == {"1": np.mean(radii >= 1), "2": np.mean(radii >= 2)}
    assert (summary["head"], summary["cut_short"]) == ("linear", 1)

    page = show(tmp_path)
    assert sorted(page.locator(".quote p").all_text_contents()) == sorted(TEST_TEXTS)
    assert set(page.locator("mark").all_inner_texts()) == {"good", "film", "very", "nice", "bad"}
    assert page.locator("mark", has_text="film").get_attribute("title") == "movie, picture"


def test_the_synonyms_of_a_word_can_be_looked_up(command):
    assert command("synonyms", "film", "plot").stdout == "film: movie, picture\nplot: (none)\n"
