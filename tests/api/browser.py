"""Chromium for the tests of the page. `conftest.py` has the fixtures `browser` and `page`."""

import os
import shutil
from contextlib import asynccontextmanager

import pytest
from axe_playwright_python.async_playwright import Axe
from playwright.async_api import async_playwright, expect

MARKUP = '<img src=x onerror="document.title=1"><b id=planted>{}</b>'
PHONE = {"width": 360, "height": 740}

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


class Browser:
    def __init__(self, chromium, desk):
        self._chromium, self._desk = chromium, desk
        self.faults, self.addresses = [], []

    async def open(self, path="/", *, beside=None):
        """A new tab. It shares its storage with the tab `beside`, and otherwise with none."""
        context = beside.context if beside else await self._chromium.new_context()
        page = await context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: self.faults.append(error.message))
        page.on("console", lambda line: "Content Security" in line.text and self.faults.append(line.text))
        page.on("request", lambda request: self.addresses.append(request.url))
        response = await page.goto(self._desk.url + path)
        assert "default-src 'none'; script-src 'self';" in response.headers["content-security-policy"]
        return page

    async def sign_in(self, who, path="/"):
        page = await self.open(path)
        await page.get_by_label("Token").fill(self._desk.secrets[who])
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("button", name="Sign out")).to_be_visible()
        return page


@asynccontextmanager
async def browsing(desk):
    """A browser in which no script may fail, and no request may leave the server or hold a token."""
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("No Chromium is on PATH.")
    expect.set_options(timeout=60_000)
    async with async_playwright() as playwright:
        chromium = await playwright.chromium.launch(executable_path=program, args=_QUIET)
        browser = Browser(chromium, desk)
        yield browser
        await chromium.close()
    assert browser.faults == [], browser.faults
    assert all(address.startswith(desk.url) and "sagaplan_" not in address for address in browser.addresses)


def press(page, name):
    return page.get_by_role("button", name=name, exact=True).click()


def node(page, step):
    return page.locator(f'.node[title="{step}"]')


async def assert_accessible(page):
    """axe-core finds no serious or critical violation in what is shown, in the light and the dark theme."""
    found = []
    for theme in ("dark", "light"):
        await page.emulate_media(color_scheme=theme)
        # Preloading fetches the style sheets again, which the page's security policy reports.
        results = await Axe().run(page, options={"resultTypes": ["violations"], "preload": False})
        found += [
            f"{theme}, {violation['id']}: {one['html'][:200]}\n{one['failureSummary']}"
            for violation in results.response["violations"]
            for one in violation["nodes"]
            if one["impact"] in ("serious", "critical")
        ]
    assert not found, "\n".join(found)
