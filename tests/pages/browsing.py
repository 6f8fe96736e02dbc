"""What a person does on a page."""

import csv

import pytest

MARKUP = '"><img src=x><b>'
embedded_only = pytest.mark.parametrize("running_site", ["embedded"], indirect=True)


def press(within, name, role="button"):
    """Click something that leads to another page."""
    with getattr(within, "page", within).expect_navigation():
        within.get_by_role(role, name=name, exact=True).click()


def follow(within, name):
    press(within, name, "link")


def sign_in(page, url, key):
    page.goto(url)
    page.locator("[name=key]").fill(key)
    press(page, "Sign in")


def act(within, button, answer, **fields):
    """Open an action, fill in its form and confirm. Returns what the next page says of it."""
    within.get_by_role("button", name=f"{button}…").click()
    dialog = within.get_by_role("dialog")
    for name, value in fields.items():
        field = dialog.locator(f"[name={name}]")
        field.check() if value is True else field.fill(str(value))
    press(dialog, answer)
    return said(getattr(within, "page", within))


def said(page):
    return " ".join(page.locator("[role=status], [role=alert]").all_inner_texts())


def rows(page, section):
    """The visible text of each cell of a section's table."""
    found = page.locator(f"#{section} tbody tr").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.innerText))"
    )
    return [[" ".join(cell.split()) for cell in row] for row in found]


def tiles(page):
    return [" ".join(text.split()) for text in page.locator(".tile").all_inner_texts()]


def key_row(page, key):
    return page.locator("#keys tr", has=page.locator("th", has_text=key[:12]))


def find(page, search):
    page.locator("[name=search]").fill(search)
    press(page, "Find")


def start_download(page, name):
    with page.expect_download() as started:
        page.get_by_text(name, exact=True).click()
    return started.value


def download(page, name):
    return start_download(page, name).path()


def usage_file(page):
    """Its name and its rows. Excel needs the byte order mark."""
    file = start_download(page, "Download CSV")
    text = file.path().read_text("utf-8")
    assert text.startswith("\N{BYTE ORDER MARK}")
    return file.suggested_filename, list(csv.reader(text[1:].splitlines()))


def fits_a_phone(page):
    """Nothing is cut off, and no table has to be scrolled sideways."""
    wide, fits = page.viewport_size, True
    for width in (360, 720):  # upright, and on its side
        page.set_viewport_size({"width": width, "height": 700})
        fits &= page.evaluate(
            "[...document.querySelectorAll('html, .scroll')]"
            ".every(it => it.scrollWidth <= it.clientWidth)"
        )
    page.set_viewport_size(wide)
    return fits


def works(site, key):
    headers = {"Authorization": f"Bearer {key}"}
    return site.http("bystander").get("/v1/account", headers=headers).status_code == 200
