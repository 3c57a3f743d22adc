"""The page's files, the preview route, and the page as a whole in other surroundings."""

import base64
import contextlib
import hashlib
import io
import os
import shutil
import subprocess

import httpx
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from conceptlens.reports.markdown import parse_markdown
from dicoms import dicom
from helpers import encoded, serving
from load import free_port, running

KEY = "a-key-for-the-page-tests"
NGINX = """
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {}
http {
  access_log off;
  client_body_temp_path body;
  proxy_temp_path proxy;
  fastcgi_temp_path other;
  uwsgi_temp_path other;
  scgi_temp_path other;
  client_max_body_size 64m;
  gzip on;
  gzip_types application/json;
  server {
    listen 127.0.0.1:PORT ssl;
    ssl_certificate cert.pem;
    ssl_certificate_key key.pem;
    location /tools/lens {
      proxy_pass http://127.0.0.1:BEHIND/;
      proxy_set_header X-Forwarded-For $remote_addr;
    }
  }
}
"""


@contextlib.contextmanager
def behind_nginx(folder, behind):
    """A real one on loopback, with TLS. It strips a prefix, and knows no other path."""
    if not (nginx := shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin")):
        pytest.skip("needs nginx")
    new = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem -out cert.pem"
    subprocess.run(["openssl", *new.split()], cwd=folder, check=True, capture_output=True)
    port = free_port()
    (folder / "nginx.conf").write_text(
        NGINX.replace("PORT", str(port)).replace("BEHIND", str(behind))
    )
    url = f"https://127.0.0.1:{port}/tools/lens"
    start = [nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    with running(start, lambda: httpx.get(f"{url}/", verify=False, trust_env=False)):
        yield url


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


def test_every_view_fits_a_phone_and_the_theme_can_differ_from_the_systems(visit, site, shape):
    user = visit(
        site.base_url, site.key, viewport={"width": 390, "height": 844}, color_scheme="dark"
    )
    page = user.open("ecr")
    user.add({f"{'long' * 40}{seed}.png": shape("red", "circle", seed=seed) for seed in range(5)})
    for view in ("Concepts", "Teach", "Model", "Case"):
        user.go(view)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, view

    def brightness():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0])

    assert brightness() < 50
    user.press("Light theme")
    assert brightness() > 200


def test_without_the_key_the_page_predicts_and_a_name_is_refused_but_not_lost(
    visit, site, tmp_path
):
    with behind_nginx(tmp_path, site.base_url.port) as url:
        user = visit(url, ignore_https_errors=True)
        page = user.open("ecr", "concepts")
        user.press("Name and note", within="Concept c0")
        page.get_by_role("textbox", name="Name").fill("hue")
        user.press("Save")
        asking = page.get_by_role("dialog", name="This server needs an API key")
        asking.get_by_role("button", name="Cancel").click()
        expect(page.get_by_role("alert")).to_contain_text("printed one in the page's address")
        expect(page.get_by_role("textbox", name="Name")).to_have_value("hue")


def test_the_page_and_the_api_docs_work_with_a_key_behind_a_prefix(visit, shape, tmp_path):
    environment = {**os.environ, "CONCEPTLENS_API_KEYS": KEY}
    with (
        serving("ecr", "--annotations", tmp_path, env=environment) as server,
        behind_nginx(tmp_path, server.base_url.port) as url,
    ):
        user = visit(url, ignore_https_errors=True)
        page = user.page
        page.goto(url)  # without the final slash
        user.press("Cancel")
        expect(page.get_by_role("alert")).to_contain_text("needs an API key")
        user.requests.clear()
        user.press("Try again")
        page.get_by_role("textbox", name="API key").fill("not-the-right-key-at-all")
        user.press("Continue")
        expect(page.get_by_role("alert")).to_contain_text("didn't accept")
        page.get_by_role("textbox", name="API key").fill(KEY)
        user.press("Continue")

        user.press("warm", within="Try a sample")
        expect(user.see("Chosen concept").locator("img")).to_have_count(4)
        user.go("Concepts")
        user.press("Name and note", within="Concept c0")
        page.get_by_role("textbox", name="Name").fill("hue")
        user.press("Save")
        expect(user.region("Concept c0").locator("h2")).to_have_text("c0 hue")

        with page.expect_popup() as opened:
            page.get_by_role("link", name="API").click()
        page = opened.value
        paths = server.get("/docs.json", headers={"Authorization": f"Bearer {KEY}"}).json()["paths"]
        routes = [f"{verb.upper()} {path}" for path, verbs in paths.items() for verb in verbs]
        assert "POST /preview" in routes
        expect(page.get_by_role("navigation", name="Routes").get_by_role("link")).to_have_text(
            routes
        )
        expect(page.locator("#Prediction")).to_contain_text("familiar")
        assert not any(KEY in request.url for request in user.requests)


def test_an_outage_during_a_folder_drop_takes_one_notice_and_one_retry(visit, shape, tmp_path):
    (folder := tmp_path / "many").mkdir()
    for number in range(120):
        (folder / f"{number:03}.png").write_bytes(shape("red", "circle", seed=number))
    port = free_port()
    with contextlib.ExitStack() as stack:
        with serving("ecr", port=port) as server:
            url = stack.enter_context(behind_nginx(tmp_path, port))
            user = visit(url, ignore_https_errors=True)
            page = user.open("ecr")
            user.drop(folder)
            page.locator("#tray img").first.wait_for()
            for each in server.process.children(recursive=True):
                each.kill()
            server.process.kill()
        expect(page.get_by_role("alert")).to_have_text(
            ["The server can't be reached. Nothing is lost: the page is waiting.Try again"]
        )
        expect(page.locator("#tray")).to_contain_text("Paused at")
        with serving("ecr", port=port):
            user.press("Try again")
            expect(page.locator("#tray img")).to_have_count(120)
            expect(page.get_by_role("alert")).to_have_count(0)
