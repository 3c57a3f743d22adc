"""The page's files, the preview route, and the page as a whole in other surroundings."""

import base64
import contextlib
import hashlib
import http.client
import io
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from conceptlens.render.markdown import parse_markdown
from dicoms import dicom
from helpers import encoded, serving

KEY = "a-key-for-the-page-tests"


@contextlib.contextmanager
def behind_prefix(prefix, port):
    """A reverse proxy on loopback that strips the prefix, and knows no other path."""

    class Proxy(BaseHTTPRequestHandler):
        def forward(self):
            if not self.path.startswith(f"{prefix}/"):
                return self.send_error(404)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = {**self.headers, "X-Forwarded-For": "127.0.0.1"}
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as server:
                server.request(self.command, self.path.removeprefix(prefix), body, headers)
                response = server.getresponse()
                content = response.read()
            with contextlib.suppress(ConnectionError):  # the page drops what it no longer needs
                self.send_response_only(response.status)
                for name, value in response.getheaders():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content)

        do_GET = do_POST = do_PATCH = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}{prefix}"
        finally:
            proxy.shutdown()


def test_the_files_come_with_a_strict_policy_and_nothing_else_is_served(site):
    for path in ("/", "/page/api.html", "/page/js/main.js"):
        response = site.get(path)
        policy = response.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy and "http" not in policy
        assert (
            site.get(path, headers={"If-None-Match": response.headers["etag"]}).status_code == 304
        )
    for path in ("/page/absent.js", "/page/js", "/page/%2e%2e/page_routes.py"):
        assert site.get(path).json()["error"]["code"] == "not_found"


def test_a_preview_has_the_images_proportions_its_digest_and_no_metadata(site):
    ramp = np.tile(np.linspace(0, 255, 200).astype(np.uint8), (100, 1))
    tiff = encoded(ramp, "TIFF", description="Roe", icc_profile=b"Roe")
    for upload, falls in ((tiff, False), (dicom(ramp, "MONOCHROME1", PatientName="Roe"), True)):
        preview = site.post("/preview?model=chestxray14&size=100", content=upload).json()
        image = Image.open(io.BytesIO(base64.b64decode(preview["png"])))
        assert (image.size, image.info) == ((100, 50), {})
        assert (image.getpixel((0, 0)) > image.getpixel((99, 0))) == falls
        assert preview["sha256"] == hashlib.sha256(upload).hexdigest()
    assert site.post("/preview?model=ecr", content=b"words").status_code == 415


def test_the_model_view_shows_the_card_with_its_figures_and_limits(user, site):
    page, info = user.open("tomato", "model"), site.get("/models/tomato").json()
    scores = info["metrics"]["scores"]
    expect(page.locator(".figures")).to_contain_text(f"{scores['mean_auroc']:.3f}")
    expect(page.get_by_role("listitem").first).to_have_text(info["about"]["limits"][0])
    expect(page.get_by_role("cell", name="early_blight", exact=True)).to_be_visible()

    card = "# A\n\n<img src=x> [a](b) **bold**\n\n| x | y |\n|---|---|\n| a\\|b | \\*c\\* |"
    elements = parse_markdown(card).model_dump_json()
    page.route("**/card/elements", lambda route: route.fulfill(body=elements))
    page.reload()
    expect(page.locator(".prose p")).to_have_text("<img src=x> [a](b) bold")
    expect(page.get_by_role("cell")).to_have_text(["a|b", "*c*"])


def test_every_view_fits_a_tablet_and_the_theme_can_differ_from_the_systems(visit, site, shape):
    user = visit(site.base_url, viewport={"width": 768, "height": 1024}, color_scheme="dark")
    page = user.open("ecr")
    user.add({f"{'long' * 40}{seed}.png": shape("red", "circle", seed=seed) for seed in range(5)})
    for view in ("Concepts", "Teach", "Model", "Case"):
        user.go(view)
        assert page.evaluate("document.documentElement.scrollWidth") <= 768, view

    def brightness():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0])

    assert brightness() < 50
    user.press("Light theme")
    assert brightness() > 200


def test_a_refused_name_is_explained_and_not_lost(visit, site):
    with behind_prefix("/lens", site.base_url.port) as url:
        user = visit(url)
        page = user.open("ecr", "concepts")
        user.press("Name and note", within="Concept c0")
        page.get_by_role("textbox", name="Name").fill("hue")
        user.press("Save")
        expect(page.get_by_role("alert")).to_contain_text("own computer")
        expect(page.get_by_role("textbox", name="Name")).to_have_value("hue")


def test_the_page_and_the_api_docs_work_with_a_key_behind_a_prefix(visit, shape, tmp_path):
    environment = {**os.environ, "CONCEPTLENS_API_KEYS": KEY}
    with (
        serving("ecr", "--annotations", tmp_path, env=environment) as server,
        behind_prefix("/tools/lens", server.base_url.port) as url,
    ):
        user = visit(url)
        page = user.page
        page.goto(user.url)
        page.get_by_role("textbox", name="API key").fill("not-the-right-key-at-all")
        user.press("Continue")
        expect(page.get_by_role("alert")).to_contain_text("didn't accept")
        page.get_by_role("textbox", name="API key").fill(KEY)
        user.press("Continue")

        user.press("warm", within="Or try a sample")
        expect(user.region("Chosen concept").locator("img")).to_have_count(4)
        user.go("Concepts")
        user.press("Name and note", within="Concept c0")
        page.get_by_role("textbox", name="Name").fill("hue")
        user.press("Save")
        expect(user.region("Concept c0").locator("h2")).to_have_text("c0 hue")

        page.goto(user.url + page.get_by_role("link", name="API").get_attribute("href"))
        paths = server.get("/docs.json", headers={"Authorization": f"Bearer {KEY}"}).json()["paths"]
        routes = [f"{verb.upper()} {path}" for path, verbs in paths.items() for verb in verbs]
        assert "POST /preview" in routes
        expect(page.get_by_role("navigation", name="Routes").get_by_role("link")).to_have_text(
            routes
        )
        expect(page.locator("#Prediction")).to_contain_text("familiar")
        assert not any(KEY in request.url for request in user.requests)
