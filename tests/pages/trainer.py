"""From a new key and labelled data to a hosted classifier and a checked certificate."""

import re
import shlex
import shutil
from hashlib import sha256

import pytest
from openpyxl import Workbook
from playwright.sync_api import expect
from typer.testing import CliRunner

from db.catalog import encoders
from db.customers import accounts
from reaas import cli
from reaas.data import open_dataset
from reaas.errors import DataError
from tests.client.files import encoded
from tests.pages.browsing import (
    MARKUP,
    act,
    download,
    embedded_only,
    fits_a_phone,
    follow,
    press,
    said,
    sign_in,
    start_download,
    tiles,
)
from tests.pages.classifiers import classify
from tests.support.tiny import coloured_images

DATA_FIELD = "Drop a zip, a folder or a CSV here"


@pytest.fixture
def signs(tmp_path):
    for number, (image, colour) in enumerate(zip(*coloured_images(20), strict=True)):
        folder = tmp_path / "signs" / {"red": "stop", "blue": "überholen"}[colour]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.png").write_bytes(encoded(image.repeat(4, 0).repeat(4, 1)))
    return tmp_path / "signs"


@pytest.fixture
def begun(site, page):
    sign_in(page, f"{site.url}/console", site.stack.key("alice"))
    follow(page, "New classifier")


def classes(page):
    return page.locator("#classes li").all_inner_texts()


def train(site, page):
    press(page, "Train it")
    while not (float(page.locator("#training progress").get_attribute("value") or 0)):
        site.run(site.claim())
        page.reload()
    site.work()
    page.reload()  # sooner than it would by itself
    assert fits_a_phone(page)


def checked(page, folder, inputs):
    """What the page's own command prints of the page's downloads."""
    for name in ("Download the signed certificate", "Download the provider's keys"):
        file = start_download(page, name)
        file.save_as(folder / file.suggested_filename)
    program, *arguments = shlex.split(page.inner_text("#certificate pre"))
    with pytest.MonkeyPatch.context() as patched:
        patched.chdir(folder)
        done = CliRunner().invoke(cli.app, [*arguments, "--inputs", str(inputs)])
    assert (program, done.exit_code) == ("reaas", 0), (done.output, done.exception)
    assert "all are as signed" in done.output
    return done.output


def test_a_zip_of_signs_becomes_a_sticker_classifier_and_a_checked_certificate(
    site, page, begun, signs, tmp_path
):
    assert "The provider will see your examples and their labels" in page.inner_text("main")
    archive = shutil.make_archive(signs, "zip", tmp_path, "signs")
    page.get_by_label(DATA_FIELD).set_input_files(archive)
    assert fits_a_phone(page)
    press(page, "Upload")
    assert classes(page) == ["stop 10 images", "überholen 10 images"]
    fears = page.locator(".fear").evaluate_all("fears => fears.map(fear => fear.id)")
    assert fears == ["sticker", "l2", "poison"]
    page.get_by_label("A sticker").check()
    assert "encoders pull photo-layers" in page.inner_text("#sticker") and fits_a_phone(page)
    press(page, "Show the bill")
    most = int(re.search(r"at most ([\d,]+)", tiles(page)[0])[1].replace(",", ""))
    assert "16 images to learn from, and 4 held out" in page.inner_text("#bill")
    assert site.count("jobs") == 0 and fits_a_phone(page)

    train(site, page)
    assert "signs is trained and hosted" in page.inner_text("#training")
    alice = site.http("alice")
    assert 0 < alice.get("/v1/account").json()["quotas"]["queries"]["used"] <= most
    hosted = alice.get("/v1/classifiers/signs").json()
    assert (hosted["threat"], hosted["radius"]) == ("sticker", 0.14)
    follow(page, "Read the report")
    assert "sticker" in page.inner_text("h1") and "signs.zip" in page.inner_text("main")
    page.go_back()

    follow(page, "Try it")
    page.get_by_label("Drop a photograph here").set_input_files(signs / "stop" / "0.png")
    _, shown = classify(site, page)
    assert shown == ["stop", "14%"] and fits_a_phone(page)
    assert hosted["digest"] in checked(page, tmp_path, signs / "stop" / "0.png")
    assert sha256(download(page, "download it").read_bytes()).hexdigest() == hosted["digest"]
    follow(page, "Read it")
    assert hosted["digest"] in page.content()


@pytest.fixture
def pull_text_encoder(site):
    """Without a table of synonyms, it is certified against any edit, as a pretrained one is."""
    yield lambda: site.copy_encoder("words", "text-small", methods=[], default_method="")
    site.change(encoders.retire_encoder, "text-small")


def test_a_csv_becomes_a_guarded_classifier_whose_texts_stay_text(
    site, page, begun, pull_text_encoder, tmp_path
):
    quoted = MARKUP.replace('"', '""')
    lines = [f'"good nice fine film {quoted} {n}","{quoted}"' for n in range(10)]
    lines += [f"bad poor awful plot {n},spam" for n in range(10)]
    (tmp_path / "mail.csv").write_text("\n".join(["text,label", *lines]))
    page.get_by_label(DATA_FIELD).set_input_files(tmp_path / "mail.csv")
    press(page, "Upload")
    assert classes(page) == [f"{MARKUP} 10 texts", "spam 10 texts"]
    expect(page.get_by_label("Reworded")).to_be_disabled()
    assert "runs reaas-server encoders pull text-small" in page.inner_text("#edits")
    pull_text_encoder()
    page.reload()

    # From here to the bill, by keyboard alone.
    page.get_by_label("Classes").focus()
    for key in ("Tab", "Space", "Tab", "1", "Tab", "s", "Tab"):
        page.keyboard.press(key)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert "Words edited: 1" in page.inner_text("#bill")
    train(site, page)
    assert site.http("alice").get("/v1/classifiers/mail").json()["guard"] == "spam"
    follow(page, "Read the report")
    assert MARKUP in page.inner_text("main") and page.locator("img[src=x]").count() == 0
    assert page.evaluate("window.origin") == "null"
    page.go_back()

    follow(page, "Try it")
    page.get_by_label("Text").fill("bad, poor\nand awful")
    _, (label, _) = classify(site, page)
    (tmp_path / "text.csv").write_text('text\n"bad, poor\nand awful"\n')
    assert label == "spam" and "spam" in checked(page, tmp_path, tmp_path / "text.csv")


def drop(page, *paths):
    """As from the desktop, so that folders come with their contents."""
    browser = page.context.new_cdp_session(page)
    data = {"items": [], "files": [*map(str, paths)], "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        browser.send("Input.dispatchDragEvent", {"type": step, "x": 20, "y": 200, "data": data})
    browser.detach()


@embedded_only
def test_bad_data_gets_the_commands_message_and_loses_nothing(site, page, begun, signs, tmp_path):
    def refusal():
        page.get_by_role("button", name="Upload", exact=True).click()
        expect(page.get_by_role("alert")).to_be_visible()
        return page.get_by_role("alert").inner_text()

    drop(page, signs / "stop")
    expect(page.locator("#chosen")).to_have_text("stop: 10 files")
    with pytest.raises(DataError) as by_command:
        open_dataset(signs / "stop").required_labels()
    assert str(by_command.value).partition("data ")[2] in refusal()
    assert site.http("alice").get("/v1/uploads").json()["data"] == []

    Workbook().save(tmp_path / "mail.xlsx")
    page.get_by_label(DATA_FIELD).set_input_files(tmp_path / "mail.xlsx")
    assert "Save this workbook as CSV" in refusal()

    (tmp_path / "mail.csv").write_text("text,one,other\n" + "good film,a,x\nbad plot,b,y\n" * 3)
    drop(page, tmp_path / "mail.csv")
    expect(page.locator("#chosen")).to_have_text("mail.csv: 1 file")
    assert "--label-column" in refusal()
    page.get_by_label("Column of labels").fill("other")
    press(page, "Upload")
    assert classes(page) == ["x 3 texts", "y 3 texts"]

    follow(page, "Use other data")
    drop(page, *signs.iterdir())
    expect(page.locator("#chosen")).to_have_text("data: 20 files")
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose a folder").click()
    chooser.value.set_files(signs)
    expect(page.locator("#chosen")).to_have_text("signs: 20 files")
    press(page, "Upload")
    assert classes(page) == ["stop 10 images", "überholen 10 images"]

    page.get_by_label("A sticker").check()
    page.get_by_label("Its side").fill("14")
    page.get_by_label("Name").fill("my signs")
    press(page, "Show the bill")
    assert "A classifier's name is" in said(page)
    page.get_by_label("Name").fill("mine")
    press(page, "Show the bill")
    assert "such as 0.14 or 14%, not 14" in said(page)
    page.goto(page.url.replace("radius_sticker=14", "radius_sticker=1%094"))
    assert "as a number" in said(page)
    page.get_by_label("Its side").fill("10%")
    press(page, "Show the bill")

    site.change(accounts.set_quotas, "alice", queries=3)
    press(page, "Train it")
    assert "quota" in said(page)
    expect(page.get_by_label("Its side")).to_have_value("10%")
    press(page, "Show the bill")
    expect(page.get_by_role("button", name="Train it")).to_be_disabled()
    site.change(accounts.set_quotas, "alice", queries=None)

    bill, reached = page.url, set()
    for _ in range(2):
        page.goto(bill)
        press(page, "Train it")
        reached.add(page.url)
    assert len(reached) == site.count("jobs") == 1
    act(page, "Cancel", "Cancel the job")
    follow(page, "Train again on the same data")
    press(page, "Show the bill")
    assert "10%" in page.inner_text("#bill") and "mine" in page.inner_text("#bill")
    press(page, "Train it")
    assert page.url not in reached
