import pytest

from tests.support.browser import chromium


# Playwright runs an event loop in this thread, so it has to stop before other modules' tests start theirs.
@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def visit(browser):
    """Opens a page. The test fails if it logs or throws anything, breaks its policy, or fetches."""
    context = browser.new_context(offline=True)
    context.set_default_timeout(20_000)
    complaints, opened = [], set()
    context.on("console", lambda message: complaints.append(message.text))
    context.on("weberror", lambda error: complaints.append(error.error.stack))
    context.on("request", lambda request: request.url in opened or complaints.append(request.url))

    def open_page(path, address="", width=1440):
        opened.add(path.as_uri())
        tab = context.new_page()
        tab.set_viewport_size({"width": width, "height": 900})
        tab.goto(path.as_uri() + address)
        return tab

    open_page.complaints = complaints
    yield open_page
    context.close()
    assert complaints == []


@pytest.fixture
def page_of(cli, tmp_path):
    """Writes the page of made-up spans."""

    def write(saved, *flags):
        out = tmp_path / "page.html"
        done = cli("report", saved.write(tmp_path / "run.jsonl"), "--html", out, *flags)
        assert done.status == 0, done.err
        return out

    return write
