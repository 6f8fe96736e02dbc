"""Reports, of images and of texts, as Chromium shows them."""

import json
import re
import shutil
from collections import Counter

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import reaas
from reaas.cli.compare import compare
from reaas.report.radius_text import floored, floored_places
from tests.client.digits import digits
from tests.client.files import read_results, write_npz
from tests.client.layout import cut_off, printed_text

MARKUP = '"><img src=x onerror=alert(1)><b>'
DATA_DIGESTS = ("train_digest", "test_digest")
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
    assert set(page.locator(".classes th > bdi").all_inner_texts()) == set(test["labels"])
    assert page.evaluate("[...document.images].filter(it => it.naturalWidth).length") >= 15
    assert "8 × 8 (30). The encoder sees 32 × 32." in page.inner_text("main")  # noqa: RUF001

    rows = [row for row in read_results(tmp_path) if row["attack_radius"]]
    shares = [float(row["radius"]) / float(row["attack_radius"]) for row in rows]
    assert page.locator("circle.dot").count() == len(rows) > 20 and max(shares) < 1
    assert f"a median {np.median(shares):.1%}" in page.inner_text("main")
    assert cut_off(page) == []


@pytest.fixture(scope="module")
def many_classes(service, tmp_path_factory):
    """Each digit is in three classes, which nothing tells apart, so many answers are wrong."""
    out, (images, values) = tmp_path_factory.mktemp("many"), digits(slice(300))
    labels = [f"a long name for digit {value} of kind {n % 3}" for n, value in enumerate(values)]
    write_npz(out / "thirty.npz", images=images, labels=np.array(labels))
    options = {"encoder": "flat", "head": "linear", "tradeoff": 0.05, "radius": 0.004}
    options |= {"split": 0.3, "radii": [step / 100 for step in range(1, 12)]}
    with service.new_client() as client:
        reaas.certify(data=out / "thirty.npz", out=out, client=client, **options)
    return out, read_results(out)


def test_the_verdict_the_matrix_and_the_examples_agree_with_the_results(show, many_classes):
    out, rows = many_classes
    page, wrong = show(out), [it for it in rows if it["label"] != it["prediction"]]
    stable = [it for it in rows if float(it["radius"]) > 0.004]
    proven = Counter(it["label"] for it in stable if it not in wrong)
    assert 0 < proven.total() < len(rows) - len(wrong), "some right answer must be unproven"
    verdict = page.inner_text(".verdict")
    for sentence in (
        f"{len(rows)} test images in 30 classes, held out at random from thirty.npz",
        f"It was right on {len(rows) - len(wrong)} of {len(rows)}",
        f"{proven.total()} of {len(rows)} are certified",
        f"{len(stable) - proven.total()} of the {len(wrong)} wrong answers are also proven stable",
        "not covered: brighter by one grey level",
        "The provider states none",
    ):
        assert sentence in verdict
    hopeless = {it["label"] for it in rows} - set(proven)
    assert f"{len(hopeless)} of the 30 classes are level at the bottom" in verdict
    assert page.locator("tr.warn").count() == 0 < len(hopeless) - 3

    pairs = Counter((it["label"], it["prediction"]) for it in rows)
    names = page.locator(".matrix tbody th").all_text_contents()
    for name, row in zip(names, page.locator(".matrix tbody tr").all(), strict=True):
        counts = [int(it or 0) for it in row.locator("td").all_inner_texts()]
        assert counts[:10] == [pairs[name, other] for other in names]
        assert sum(counts) == sum(it["label"] == name for it in rows)
    label = page.locator("#weakest tbody th > bdi").first.inner_text()
    most = max(count for (own, answer), count in pairs.items() if own == label != answer)
    assert page.locator("#weakest tbody th small").first.inner_text().startswith(f"{most} taken")
    firmest = max(wrong, key=lambda it: float(it["radius"]))
    caption = page.locator("#wrong figcaption").first.text_content()
    assert all(firmest[name] in caption for name in ("id", "label", "prediction"))


def test_every_class_and_its_mean_radius_reach_the_paper_and_the_phone(show, many_classes):
    out, rows = many_classes
    page = show(out)
    assert cut_off(page) == []
    assert page.locator("#every-class td[data-name='Certified at 0.004']").count() == 30
    printed, summary = printed_text(page), json.loads((out / "summary.json").read_text())
    digests = summary["classifier_digest"], *map(summary["data"].get, DATA_DIGESTS)
    footer = "Classifier {:.12} · trained on {:.12} · tested on {:.12}".format(*digests)
    assert printed.count(footer) == len(re.findall(r"Page \d+ of", printed)) > 3
    assert all(digest in printed for digest in digests)
    rest = printed.split("Every class Class")[1]
    for label in sorted({it["label"] for it in rows}):
        own = [it for it in rows if it["label"] == label]
        mean = np.mean([float(it["radius"]) * (it["prediction"] == label) for it in own])
        assert label in rest
        row, rest = rest.split(f" {floored_places(float(mean))}", 1)
        assert label in row


@pytest.mark.parametrize(
    ("labels", "options", "sentence"),
    [
        (["no such class"], {"radii": [0]}, "It was right on 0 of 1"),
        (["no such class"], {"radius": 100}, "0 of 1 are certified"),
    ],
)
def test_one_image_makes_a_whole_report(client, many_classes, tmp_path, labels, options, sentence):
    test = {"images": digits([0])[0], "labels": labels}
    reaas.certify(None, test, tmp_path, client=client, head_from=many_classes[0], **options)
    assert sentence in (tmp_path / "report.html").read_text()


def test_one_image_leads_with_its_own_radius_and_a_limit_is_named(client, many_classes, tmp_path):
    test = {"images": digits([0, 1])[0]}
    reaas.certify(None, test, tmp_path, client=client, head_from=many_classes[0], limit=1)
    page, [row] = (tmp_path / "report.html").read_text(), read_results(tmp_path)
    assert f"What a radius of {floored(float(row['radius']))} means" in page
    assert "This image gets the answer" in page
    assert "1 of 1 is certified" in page and "limited to the first 1 image" in page


def test_a_long_name_stays_whole_on_paper(show, client, tmp_path):
    images, values = digits(slice(60))
    names = np.array(["balance_not_updated_after_bank_transfer", "Geschwindigkeitsbegrenzung"])
    data, options = (images, names[values % 2]), {"head": "linear", "tradeoff": 0.05}
    reaas.certify(data, data, tmp_path, client=client, encoder="flat", **options)
    printed = printed_text(page := show(tmp_path))
    assert printed.count("Geschwindig") == printed.count(names[1]) + 1  # one heads the matrix
    assert f"{names[0]} " in printed.split("weakest first")[1].split("What is taken")[0]
    assert cut_off(page) == []


def test_a_comparison_fits_the_paper_and_the_phone(show, many_classes, tmp_path):
    runs = [shutil.copytree(many_classes[0], tmp_path / f"{MARKUP}{n}") for n in range(7)]
    compare(runs, tmp_path / "report.html")
    page = show(tmp_path)
    assert page.locator("polyline").count() == 7 and "are level" in page.inner_text(".ranking")
    assert page.locator(".by-class tbody td").count() == 7 * 30 and cut_off(page) == []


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
    assert sorted(page.locator("#examples .quote p").all_text_contents()) == sorted(TEST_TEXTS)
    assert set(page.locator("#examples mark").all_inner_texts()) == {
        "good",
        "film",
        "very",
        "nice",
        "bad",
    }
    assert page.locator("mark[title]", has_text="film").get_attribute("title") == "movie, picture"
    before, after = (page.inner_text(f".{it} p").split() for it in ("original", "changed"))
    assert sum(old != new for old, new in zip(before, after, strict=True)) == 1
    assert "Unknown. The texts have no labels" in page.inner_text(".verdict")
    assert cut_off(page) == []


def test_the_synonyms_of_a_word_can_be_looked_up(command):
    assert command("synonyms", "film", "plot").stdout == "film: movie, picture\nplot: (none)\n"
