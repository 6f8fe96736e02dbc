import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

from db.catalog import encoders
from tests.pages.browsing import MARKUP, fits_a_phone, follow, rows, said
from tests.support.servers import wait_until
from tests.support.tiny import DIMENSION


def work_once_asked(site):
    site.run(wait_until(site.claim, "a job"))


def test_the_first_page_names_the_public_encoders_and_its_call_runs_as_it_stands(site, page):
    key = site.stack.key("alice")
    tiny = site.change(encoders.served_encoders)[0]
    file = site.change(encoders.read_encoder_file, tiny.digest)
    site.change(encoders.add_encoder, "rented", tiny.digest, file, tiny.facts, MARKUP)
    site.copy_encoder("tiny", "alices-own", accounts=["alice"])
    page.goto(site.url)
    for name in ("rented", "alices-own"):
        site.change(encoders.retire_encoder, name)
    assert [row[0].split()[0] for row in rows(page, "encoders")] == ["tiny", "words", "rented"]
    assert rows(page, "encoders")[2][-1] == MARKUP and fits_a_phone(page)

    command = page.locator("#first-call pre").inner_text()
    assert command.startswith(f"curl {site.url}/v1/")
    shell = {"PATH": os.environ["PATH"], "REAAS_API_KEY": key, "CURL_CA_BUNDLE": site.certificate}
    with ThreadPoolExecutor() as pool:
        pool.submit(work_once_asked, site)
        answer = subprocess.run(["sh", "-c", command], env=shell, capture_output=True, check=True)
    assert len(json.loads(answer.stdout)["results"]["data"][0]["features"]) == DIMENSION

    assert page.goto(f"{site.url}/pricing").status == 404
    assert said(page) == "There is no such page."
    follow(page, "Go back")
    assert page.url == f"{site.url}/"


def test_an_example_of_the_api_page_runs_from_the_page(site, page):
    """`tests/operations/test_examples.py` runs them all, without a browser."""
    page.goto(f"{site.url}/docs")
    paths = site.http("alice").get("/openapi.json").json()["paths"]
    expect(page.locator(".opblock")).to_have_count(sum(map(len, paths.values())))
    page.locator(".btn.authorize").click()
    page.locator(".modal-ux input").fill(site.stack.key("alice"))
    page.locator(".modal-ux .authorize").click()
    page.locator(".modal-ux .btn-done").click()
    operation = page.locator("#operations-jobs-submit_features")
    operation.locator(".opblock-summary-control").click()
    expect(operation.locator("textarea")).to_contain_text('"encoder": "tiny"')
    for status in (401, 403, 404, 429):
        example = operation.locator(f"tr[data-code='{status}'] .example")
        expect(example).to_contain_text(f'"status": {status}')
    with page.expect_response("**/v1/features") as answered:
        operation.locator(".execute").click()
        work_once_asked(site)
    assert answered.value.json()["counts"]["done"] == 2
    assert page.locator(".errors-wrapper").count() == 0
