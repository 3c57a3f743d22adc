"""One server for all of the page's tests, and a real Chromium."""

import io
import os
import shlex
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from conceptlens_training.data.ecr import Thing, draw
from helpers import eventually, serving

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PATIENCE_MS = int(os.environ.get("PAGE_PATIENCE_MS", "60000"))


class Reviewer:
    """A person with a browser of their own."""

    def __init__(self, page, url):
        self.page, self.url, self.faults, self.requests = page, url, [], []
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("console", self._on_console)
        page.on("request", lambda request: self.requests.append(request))

    def _on_console(self, message):
        """A breach of the content security policy is an error here. A refusal is not a fault."""
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

    def open(self, model, view="case"):
        self.page.goto(f"{self.url}#{model}/{view}")
        self.page.locator("main :is(h1, h2)").first.wait_for()
        return self.page

    def add(self, files):
        """Chooses the files, given by name, and waits until all are read."""
        with self.page.expect_file_chooser() as chooser:
            self.press("Add images")
        chooser.value.set_files(
            [{"name": name, "mimeType": "", "buffer": content} for name, content in files.items()]
        )
        self.page.locator("#tray li").nth(len(files) - 1).wait_for()
        self.settle()

    def settle(self):
        self.page.locator(".waiting, [aria-busy=true]").first.wait_for(state="detached")

    def go(self, view):
        self.page.get_by_role("link", name=view, exact=True).click()
        self.page.locator("nav [aria-current]", has_text=view).wait_for()
        self.settle()

    def numbers(self):
        self.page.locator("summary", has_text="All numbers:").click()

    def see(self, name):
        """Scrolls to a region, whose pictures are then drawn."""
        self.region(name).scroll_into_view_if_needed()
        return self.region(name)

    def drop(self, folder):
        mouse = self.page.context.new_cdp_session(self.page)
        data = {"items": [], "files": [str(folder)], "dragOperationsMask": 1}
        self.settle()
        self.page.evaluate("addEventListener('drop', () => (window.dropped = true), true)")

        def is_dropped():  # Chromium discards a drop if what is under the mouse has just changed
            for step in ("dragEnter", "dragOver", "drop"):
                event = {"type": step, "x": 600, "y": 300, "data": data}
                mouse.send("Input.dispatchDragEvent", event)
            return self.page.evaluate("window.dropped")

        eventually(is_dropped)

    def commands(self):
        """Those below the feedback, without the program's name."""
        expect(self.region("Feedback").get_by_text("BUNDLE is")).to_be_hidden()
        lines = self.region("Feedback").locator("code").all_inner_texts()
        return [shlex.split(line)[1:] for line in lines]

    def region(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def press(self, name, within=None):
        place = self.region(within) if within else self.page
        place.get_by_role("button", name=name, exact=True).click()

    def download_feedback(self, folder):
        with self.page.expect_download() as download:
            self.press("Download feedback")
        download.value.save_as(path := folder / download.value.suggested_filename)
        return path


@pytest.fixture(scope="session")
def names(tmp_path_factory):
    return tmp_path_factory.mktemp("page-names")


@pytest.fixture(scope="session")
def site(names):
    with serving("tomato", "chestxray14", "ecr", "--annotations", names) as client:
        yield client


# Not for the session: Playwright keeps an event loop running, and other tests start their own.
@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on the PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def visit(browser):
    """Makes reviewers. None may meet a script error, or send a request anywhere else."""
    reviewers = []

    def new(url, key=None, **options):
        context = browser.new_context(reduced_motion="reduce", **options)
        if key:
            context.add_init_script(f"sessionStorage.setItem('conceptlens.key', '{key}')")
        context.set_default_timeout(PATIENCE_MS)
        reviewers.append(Reviewer(context.new_page(), f"{str(url).rstrip('/')}/"))
        return reviewers[-1]

    yield new
    for each in reviewers:
        each.page.context.close()
    for each in reviewers:
        assert not each.faults
        assert all(sent.url.startswith((each.url, "data:", "blob:")) for sent in each.requests)


@pytest.fixture
def user(visit, site):
    return visit(site.base_url, site.key)


@pytest.fixture(scope="session")
def shape():
    """Draws a PNG file like those that the shipped iCSN knows."""

    def png(colour, form, size="large", seed=0):
        content = io.BytesIO()
        draw(Thing(colour, form, size, "no"), np.random.default_rng(seed)).save(content, "PNG")
        return content.getvalue()

    return png
