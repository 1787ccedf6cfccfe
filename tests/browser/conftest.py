"""These tests need Chromium on PATH, and run only when this directory is named."""

from contextlib import ExitStack

import pytest
from playwright.sync_api import sync_playwright

from chromium import launch_chromium


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield launch_chromium(playwright)


@pytest.fixture
def open_page(browser, tmp_path):
    """Return a function that opens HTML. Any other request or console message fails the test."""
    problems = []
    path = tmp_path / "report.html"

    def open_html(html, **context_options):
        path.write_text(html, encoding="utf-8")
        page = stack.enter_context(browser.new_context(offline=True, **context_options)).new_page()
        page.on("request", lambda request: request.url == path.as_uri() or problems.append(request))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(problem))
        page.goto(path.as_uri())
        return page

    open_html.problems = problems
    with ExitStack() as stack:
        yield open_html
    assert problems == []
