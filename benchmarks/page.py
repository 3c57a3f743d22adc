"""The review page with 2,000 images in its tray and 100,000 cases. See docs/results.md.

python benchmarks/page.py IMAGES WORK
"""

import argparse
import os
import secrets
import shutil
import time
from collections.abc import Callable
from pathlib import Path

import httpx
from playwright.sync_api import Page, sync_playwright

from conceptlens.util.terminal import show_table
from hospital import COMMAND, filled_store
from load import free_port, running

IMAGES, CASES = 2000, 100_000
WATCH = """
window.longest = 0;
new PerformanceObserver((list) => {
  for (const task of list.getEntries()) window.longest = Math.max(window.longest, task.duration);
}).observe({ type: "longtask" });
"""


def timed(page: Page, action: Callable[[], object], busy: str = "main .waiting") -> list[str]:
    """Return the milliseconds until nothing is busy, and those of the page's longest freeze."""
    page.evaluate("window.longest = 0")
    started = time.perf_counter()
    action()
    page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
    page.wait_for_function("(busy) => !document.querySelector(busy)", arg=busy, polling=50)
    return [f"{1000 * (time.perf_counter() - started):,.0f}", f"{page.evaluate('longest'):.0f}"]


def jobs(page: Page, files: list[Path]) -> dict[str, list[str]]:
    def view(name: str) -> Callable[[], None]:
        return page.get_by_role("link", name=name, exact=True).click

    rows = {f"Open {name}": timed(page, view(name)) for name in ("Worklist", "Model", "Case")}
    add = page.locator("input[type=file]").first.set_input_files
    rows["Add the images, until the first is shown"] = timed(page, lambda: add(files))
    rows["Read all of them"] = timed(page, lambda: None, "#tray .waiting, [aria-busy=true]")
    rows["Open another image"] = timed(page, page.locator("#tray .open").nth(5).click)
    value = page.locator("main button.value").first
    rows["Correct a value"] = timed(page, value.click, "main .waiting, main [aria-busy=true]")
    rows["Open Describe"] = timed(page, view("Describe"))
    rows["Confirm, and get the next image"] = timed(page, lambda: page.keyboard.press("Enter"))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("images", type=Path, help="a folder of white cells")
    parser.add_argument("work", type=Path)
    options = parser.parse_args()
    with filled_store(options.work / "store", "white-cells", CASES, None):
        key, url = secrets.token_hex(16), f"http://127.0.0.1:{(port := free_port())}/"
    serve = [*COMMAND, "serve", "white-cells", "--cases", options.work / "store", "--port", port]
    environment = {**os.environ, "CONCEPTLENS_API_KEYS": key}
    with (
        running(serve, lambda: httpx.get(f"{url}readyz", trust_env=False), env=environment),
        sync_playwright() as playwright,
    ):
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(300_000)
        page.add_init_script(WATCH)
        page.goto(f"{url}#key={key}")
        rows = jobs(page, sorted(options.images.iterdir())[:IMAGES])
    show_table([["Job", "Milliseconds", "Longest freeze"], *([n, *e] for n, e in rows.items())])


if __name__ == "__main__":
    main()
