import base64
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from dicoms import dicom
from helpers import COLOURS, disc, encoded, serving, total

RED = encoded(disc("red", 1))
SHAPE = "/models/ecr/concepts/c1"


@pytest.fixture(scope="module")
def server(bundle, marks_bundle, tmp_path_factory):
    names = tmp_path_factory.mktemp("names")
    with serving(bundle, marks_bundle, "ecr", "--workers", 2, "--annotations", names) as client:
        yield client


def test_a_raw_body_and_a_form_give_pythons_numbers(server, model):
    expected = model.predict(RED).model_dump()
    for body in (
        {"content": RED},
        {"files": {"image": ("a.png", RED)}, "data": {"x": "y"}},
        {"files": {"image": (None, RED)}},
    ):
        answer = server.post("/predict?model=discs", **body).json()
        assert list(answer) == list(expected)
        assert answer["model"] == {"name": "discs", "version": model.version, "kind": "clap"}
        for got, wanted in zip(answer["labels"], expected["labels"], strict=True):
            assert got.keys() == wanted.keys() and "threshold" not in got
            assert got["contributions"] == pytest.approx(wanted["contributions"], abs=1e-4)
    assert "threshold" in server.post("/predict?model=marks", content=RED).json()["labels"][0]


def test_a_large_file_takes_the_detour_and_gets_pythons_numbers(server, model):
    large = encoded(disc("blue", 3, side=1100), "BMP")
    for body in ({"content": large}, {"files": {"image": large}}):
        logit = server.post("/predict?model=discs", **body).json()["labels"][0]["logit"]
        assert logit == pytest.approx(model.predict(large).labels[0].logit, abs=1e-4)


def test_a_batch_answers_in_order_and_a_bad_part_fails_alone(server):
    parts = [RED, RED[:200], b"", encoded(disc("blue", 2))]
    answer = server.post("/predict/batch?model=discs", files=[("image", part) for part in parts])
    outcomes = [each.get("predicted") or each["error"]["code"] for each in answer.json()["results"]]
    assert outcomes == [["red"], "unreadable_image", "unreadable_image", ["blue"]]


@pytest.mark.parametrize(
    ("method", "url", "body", "status", "code"),
    [
        ("POST", "/predict", {"content": RED}, 422, "invalid_request"),
        ("POST", "/predict?model=none", {"content": RED}, 404, "not_found"),
        ("POST", "/predict?model=discs", {}, 422, "invalid_request"),
        ("POST", "/predict?model=discs", {"content": RED[:99]}, 422, "unreadable_image"),
        (
            "POST",
            "/predict?model=discs",
            {"files": {"image": (None, "a.png")}},
            415,
            "not_an_image",
        ),
        ("POST", "/predict?model=discs", {"files": {"file": RED}}, 422, "invalid_request"),
        ("POST", "/predict?model=discs", {"files": [("image", RED)] * 2}, 422, "invalid_request"),
        ("POST", "/predict/batch?model=discs", {"files": [("image", b"x")] * 65}, 413, "too_large"),
        ("POST", "/traverse?model=discs&steps=99", {"content": RED}, 422, "invalid_request"),
        ("POST", "/traverse?model=discs&concept=x", {"content": RED}, 404, "not_found"),
        ("POST", "/traverse?model=discs", {"content": b"text"}, 415, "not_an_image"),
        ("POST", "/intervene?model=discs&set=c0", {"content": RED}, 422, "invalid_request"),
        ("POST", "/counterfactual?model=discs", {"content": RED}, 422, "invalid_request"),
        (
            "POST",
            "/counterfactual?model=discs&label=red&absent=1",
            {"content": RED},
            422,
            "invalid_request",
        ),
        ("POST", "/predict?model=discs&format=png", {"content": RED}, 422, "invalid_request"),
        (
            "POST",
            "/predict?model=discs",
            {"files": {"image": RED}, "data": {"model": "ecr"}},
            422,
            "invalid_request",
        ),
        ("GET", "/models/ecr/sample?lable=warm", {}, 422, "invalid_request"),
        ("POST", "/locate?model=ecr", {"content": RED}, 422, "unsupported"),
        ("GET", "/models/ecr/concepts/c0/slots/9", {}, 404, "not_found"),
        ("PATCH", "/models/ecr/concepts/c0/slots/9", {"json": {}}, 404, "not_found"),
        ("PATCH", "/models/ecr/concepts/c0", {"json": {"name": "x" * 81}}, 422, "invalid_request"),
        ("GET", "/predict", {}, 405, "method_not_allowed"),
        ("GET", "/absent.json", {}, 404, "not_found"),
        ("GET", "/nowhere", {}, 404, "not_found"),
    ],
)
def test_every_error_is_json_with_a_code(server, method, url, body, status, code):
    answer = server.request(method, url, **body)
    assert (answer.status_code, answer.json()["error"]["code"]) == (status, code)
    assert len(answer.json()["error"]["message"]) > 15


@pytest.mark.parametrize("media_type", ["multipart/form-data", "multipart/form-data; boundary=b"])
@pytest.mark.parametrize(
    "body", [RED, b"--b\r\nContent-Disposition: form-data; name=image\r\n\r\nx"]
)
def test_a_malformed_form_is_a_clear_error(server, media_type, body):
    answer = server.post("/predict?model=discs", content=body, headers={"content-type": media_type})
    assert answer.status_code == 422 and "multipart" in answer.json()["error"]["message"]


def test_concurrent_requests_are_batched_and_each_gets_its_own_answer(server):
    def ask(number):
        colour = list(COLOURS)[number % 3]
        image = encoded(disc(colour, number))
        answer = server.post("/predict?model=discs", content=image if number % 5 else image[:300])
        return answer.json()["predicted"] == [colour] if number % 5 else answer.status_code == 422

    names = ("batch_size_sum", "batch_size_count")
    before = [total(server, name) for name in names]
    with ThreadPoolExecutor(32) as pool:
        assert all(pool.map(ask, range(300)))
    server.post("/predict/batch?model=discs", files=[("image", RED)] * 60)
    images, runs = (total(server, name) - old for name, old in zip(names, before, strict=True))
    assert runs < images == 300


@pytest.mark.parametrize(
    ("url", "format"),
    [
        ("/traverse?model=discs", "PNG"),
        ("/traverse?model=marks&format=gif&steps=3", "GIF"),
        ("/locate?model=discs&label=red", "PNG"),
        ("/intervene?model=discs&set={id}:1&format=png", "PNG"),
        ("/counterfactual?model=discs&label=blue&format=png", "PNG"),
        ("/models/discs/sample", "PNG"),
        ("/traverse?model=ecr&format=gif", "GIF"),
        ("/counterfactual?model=ecr&label=warm&format=png", "PNG"),
        ("/models/discs/concepts/{id}/traversal", "PNG"),
    ],
)
def test_picture_routes_give_marked_pictures(server, model, url, format):
    url = url.format(id=model.info().concepts[0].id)
    answer = server.get(url) if url.startswith("/models") else server.post(url, content=RED)
    picture = Image.open(io.BytesIO(answer.content))
    assert picture.format == format and answer.headers["content-type"] == f"image/{format.lower()}"
    assert "SYNTHETIC" in str(picture.info)


def assert_alike(found, expected, name=""):
    """But for rounding, in numbers and in pictures."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key in expected:
            assert_alike(found[key], expected[key], key)
    elif isinstance(expected, list):
        if name == "labels":  # a counterfactual leaves two tied
            found, expected = (
                sorted(e, key=lambda label: label["name"]) for e in (found, expected)
            )
        for own, other in zip(found, expected, strict=True):
            assert_alike(own, other)
    elif name == "png":
        own, other = (Image.open(io.BytesIO(base64.b64decode(e))) for e in (found, expected))
        np.testing.assert_allclose(np.asarray(own, int), np.asarray(other, int), atol=2)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, abs=1e-4, rel=1e-3), name
    else:
        assert found == expected, name


def test_json_forms_equal_pythons(server, model):
    id = model.info().concepts[0].id
    for url, result in [
        (f"/traverse?concept={id}&format=json&", model.traverse(RED, id)),
        (f"/locate?concept={id}&format=json&", model.locate(RED, concept=id)),
        (f"/intervene?set={id}:-0.5&", model.intervene(RED, {id: -0.5})),
        (
            "/counterfactual?label=red&present=false&",
            model.counterfactual(RED, "red", present=False),
        ),
    ]:
        answer = server.post(url + "model=discs", content=RED).json()
        expected = result.model_dump(mode="json")
        assert_alike(answer, expected)


def test_models_health_and_openapi(server, model):
    assert [each["name"] for each in server.get("/models").json()["models"]] == [
        "discs",
        "marks",
        "ecr",
    ]
    assert server.get("/models/discs").json() == model.info().model_dump(mode="json")
    assert server.get("/models/discs/card").text == model.card()
    assert server.get("/livez").status_code == 200
    assert {"/predict", "/predict/batch", "/traverse"} < set(
        server.get("/docs.json").json()["paths"]
    )


def test_nothing_about_a_patient_reaches_the_log_or_the_metrics(server):
    file = dicom(disc("red", 1), PatientName="SECRET", PatientID="SECRET")
    file = file.replace(b"1.2.826.0.1", b"SECRET..0.1")  # invalid UIDs, which pydicom would quote
    count = total(server, "requests_total", route="/predict", model="discs")
    for content in (file, file[:-50]):
        server.post("/predict?model=discs", files={"image": ("SECRET.dcm", content)})
    for url in ("/SECRET", "/models/SECRET", "/models?SECRET=SECRET"):
        server.get(url, headers={"X-Request-ID": "SECRET"})
    broken = {"content-type": "multipart/form-data; boundary=SECRET"}
    server.post("/predict?model=marks", content=b"--SECRET\r\nSECRET SECRET", headers=broken)
    assert total(server, "requests_total", route="/predict", model="discs") == count + 2
    assert "SECRET" not in server.get("/metrics").text + server.log()


def test_a_slot_has_a_prototype_and_every_worker_uses_its_new_name(server):
    shape = server.get("/models/ecr").json()["concepts"][1]
    slot = next(each for each in shape["slots"] if each["share"])
    url, headers = f"{SHAPE}/slots/{slot['slot']}", {"If-Match": slot["etag"]}
    prototype = server.get(url, params={"caption": False}).content

    answer = server.patch(url, json={"name": "<b>mine"}, headers=headers)
    assert answer.json() == {"name": "<b>mine", "note": None, "model_labelled": False}
    assert server.patch(url, json={"name": "theirs"}, headers=headers).status_code == 412
    again = server.patch(url, json={"note": "sure"}, headers={"If-Match": answer.headers["ETag"]})
    assert again.json()["name"] == "<b>mine"
    for _ in range(10):
        answer = server.post(
            "/predict?model=ecr", content=prototype, headers={"Connection": "close"}
        )
        concept = answer.json()["concepts"][1]
        assert (concept["slot"], concept["slot_name"]) == (slot["slot"], "<b>mine")


def test_another_site_cant_write_even_with_the_key(server):
    headers = {"Sec-Fetch-Site": "same-site"}
    assert server.patch(SHAPE, json={"name": "x"}, headers=headers).status_code == 403
    assert server.get("/models/ecr").json()["concepts"][1]["name"] == "shape"
