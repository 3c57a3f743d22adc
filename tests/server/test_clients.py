"""Other people's clients, unchanged, against a server with a key."""

import base64
import importlib
import io
import json
import os
import subprocess
import sys

import bentoml
import numpy as np
import pytest
import tritonclient.http as triton
from PIL import Image
from tritonclient.utils import InferenceServerException

from helpers import disc, encoded, serving, total

KEY = "a-key-for-other-clients"
HEADERS = {"Authorization": f"Bearer {KEY}"}
IMAGES = [encoded(disc(colour, 1)) for colour in ("red", "blue")]
GENERATOR = "openapi-python-client==0.29.1"


@pytest.fixture(scope="module")
def server(bundle):
    with serving(bundle, "ecr", env=os.environ | {"CONCEPTLENS_API_KEYS": KEY}) as client:
        client.headers.update(HEADERS)
        yield client


def test_bentomls_own_client_predicts_and_no_url_is_fetched(server, tmp_path):
    (file := tmp_path / "a.png").write_bytes(IMAGES[0])
    expected = server.post("/predict?model=discs", content=IMAGES[0]).json()
    before = total(server, "predictions_total")
    with bentoml.SyncHTTPClient(str(server.base_url), token=KEY) as client:
        assert client.predict(image=file, model="discs") == expected
        assert client.predict(image=Image.open(file), model="discs")["predicted"] == ["red"]
    assert total(server, "predictions_total") == before + 2

    asked = total(server, "requests_total", route="/models")
    form = {"image": (None, f"{server.base_url}/models"), "model": (None, '"discs"')}
    assert server.post("/bentoml/predict", files=form).status_code == 415
    assert total(server, "requests_total", route="/models") == asked
    assert (
        server.post("/bentoml/predict", files=form, headers={"Authorization": ""}).status_code
        == 401
    )


def test_tritons_client_gets_predicts_numbers(server):
    client = triton.InferenceServerClient(server.base_url.netloc.decode())
    assert client.is_server_ready() and client.is_model_ready("discs", headers=HEADERS)
    assert client.get_model_metadata("discs", headers=HEADERS)["inputs"][0]["name"] == "image"
    image = triton.InferInput("image", [2], "BYTES")
    image.set_data_from_numpy(np.array(IMAGES, dtype=object))
    info = server.get("/models/discs").json()
    result = client.infer("discs", [image], info["version"], headers=dict(HEADERS))  # it adds one

    expected = server.post("/predict?model=discs", content=IMAGES[1]).json()
    by_name = {label["name"]: label for label in expected["labels"]}
    labels = [by_name[label["name"]] for label in info["labels"]]
    assert result.as_numpy("probabilities")[1] == pytest.approx(
        [x["probability"] for x in labels], abs=1e-5
    )
    sums = result.as_numpy("contributions")[1].sum(1)
    assert sums == pytest.approx([x["logit"] - x["baseline"] for x in labels], abs=1e-4)
    assert json.loads(result.as_numpy("prediction")[1])["reason"] == expected["reason"]
    with pytest.raises(triton.InferenceServerException, match="API key"):
        client.infer("discs", [image])
    client.close()


@pytest.mark.parametrize(("copies", "status"), [(1, 200), (0, 422), (65, 413)])
def test_the_inference_protocol_takes_json_within_the_limits(server, copies, status):
    data = [base64.b64encode(IMAGES[0]).decode()] * copies
    body = {"inputs": [{"name": "image", "datatype": "BYTES", "shape": [copies], "data": data}]}
    assert server.post("/v2/models/discs/infer", json=body).status_code == status


def test_a_generated_client_has_every_route_and_gets_pictures(server, tmp_path, monkeypatch):
    spec = server.get("/docs.json").json()
    (tmp_path / "docs.json").write_text(json.dumps(spec))
    # In a folder of its own, for it needs other versions of our dependencies.
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--target",
        "generator",
        GENERATOR,
    ]
    subprocess.run(install, cwd=tmp_path, check=True, capture_output=True)
    (tmp_path / "config.json").write_text('{"post_hooks": []}')
    options = (
        "--path docs.json --meta none --output-path lens --config config.json --fail-on-warning"
    )
    generate = [sys.executable, "-m", "openapi_python_client", "generate", *options.split()]
    subprocess.run(generate, cwd=tmp_path, env=os.environ | {"PYTHONPATH": "generator"}, check=True)

    monkeypatch.syspath_prepend(tmp_path)
    routes = {}
    for verbs in spec["paths"].values():
        for operation in verbs.values():
            module = operation["operationId"].replace("__", "_")
            name = operation["summary"].lower().replace(" ", "_")
            routes[name] = importlib.import_module(f"lens.api.default.{module}")
    client = importlib.import_module("lens").AuthenticatedClient(str(server.base_url), KEY)

    def call(name, *arguments, **options):
        if not arguments:
            file = importlib.import_module("lens.types").File(io.BytesIO(IMAGES[0]))
            options |= {"body": file, "model": "discs"}
        return routes[name].sync(*arguments, client=client, **options)

    assert call("predict").predicted == ["red"]
    assert call("intervene", set_="c0:1").changes[0].id == "c0"
    assert call("counterfactual", label="blue").label == "blue"
    assert call("model", "ecr").kind == "icsn"
    pictures = [call("traverse", steps=2), call("locate"), call("sample", "discs")]
    pictures += [call("prototype", "ecr", "c0", 0), call("typical_traversal", "discs", "c0")]
    assert [Image.open(each.payload).format for each in pictures] == ["PNG"] * 5


def test_triton_sends_pixel_tensors_and_gets_errors_that_it_can_print(server):
    client = triton.InferenceServerClient(str(server.base_url).removeprefix("http://"))
    pixels = np.stack([np.asarray(Image.open(io.BytesIO(each))) for each in IMAGES])
    expected = [server.post("/predict?model=discs", content=each).json() for each in IMAGES]

    def infer(array, datatype, binary):
        image = triton.InferInput("image", list(array.shape), datatype)
        image.set_data_from_numpy(array, binary)
        return client.infer("discs", [image], headers=dict(HEADERS)).as_numpy("activations")

    floats = (pixels.transpose(0, 3, 1, 2) / 255).astype(np.float32)
    wanted = [[concept["activation"] for concept in each["concepts"]] for each in expected]
    for binary in (True, False):
        np.testing.assert_allclose(infer(pixels, "UINT8", binary), wanted, atol=1e-4)
        np.testing.assert_allclose(infer(floats, "FP32", binary), wanted, atol=1e-4)
    with pytest.raises(InferenceServerException, match="Don't normalise"):
        infer(floats - 0.5, "FP32", True)
    for method, path in (("GET", "/v2/nowhere"), ("DELETE", "/v2/models/discs")):
        assert isinstance(server.request(method, path).json()["error"], str)


@pytest.mark.parametrize(
    ("tensor", "cause"),
    [
        ({"datatype": "BYTES", "shape": [1], "data": [0.5] * 10**6}, "base64"),
        ({"datatype": "INT64", "shape": [1, 1000, 1000], "data": [0] * 10**6}, "datatype"),
        ({"datatype": "FP32", "shape": [1, 3, 8, 8], "data": ["a"] * 10**6}, "needs 192"),
        ({"datatype": "UINT8", "shape": [1, 1, 2], "data": [1, 256]}, "needs 2 UINT8"),
        ({"datatype": "FP32", "shape": [1, 7, 8, 8], "data": []}, "channels"),
        ({"datatype": "FP32", "shape": ["a"] * 10**6}, "larger than"),
        ({"datatype": "FP32", "shape": [1, 8, 8], "data": [0] * 6 * 10**6}, "binary tensor"),
        ({"datatype": "BYTES", "shape": [2], "data": ["AAAA"]}, "doesn't fit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_tensor_gets_one_short_error(server, tensor, cause):
    answer = server.post("/v2/models/discs/infer", json={"inputs": [{"name": "image", **tensor}]})
    assert answer.is_client_error and cause in answer.json()["error"] and len(answer.text) < 300
