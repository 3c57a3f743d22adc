import json
import math
import shutil
import subprocess

import httpx
import numpy as np
import pytest

from helpers import ROOT, command, disc, encoded, eventually, free_port, serving, total

needs_prometheus = pytest.mark.skipif(
    not shutil.which("prometheus") or not shutil.which("promtool"), reason="needs Prometheus"
)
IMAGES = [encoded(disc("red", seed)) for seed in range(12)]


@pytest.fixture
def pair():
    """A new server for each test, whose counters start at zero."""
    with serving("tomato", "ecr", "--workers", 2) as client:
        client.headers["Connection"] = "close"  # so that either worker may take a request
        eventually(lambda: total(client, "workers") == 2)
        yield client


def test_counts_over_all_workers_equal_the_answers(pair):
    leaves, shapes = (
        [pair.post(f"/predict?model={model}", content=image).json() for image in IMAGES]
        for model in ("tomato", "ecr")
    )
    tomato, label = {"model": "tomato"}, leaves[0]["predicted"]
    assert total(pair, "requests_total", route="/predict", status="200", **tomato) == 12
    assert total(pair, "unfamiliar_total", **tomato) == sum(not a["familiar"] for a in leaves)
    assert total(pair, "predictions_total", label=label[0]) == sum(
        each["predicted"] == label for each in leaves
    )
    for stage in ("decode", "queue", "model"):
        assert total(pair, "stage_seconds_count", stage=stage) == 24

    low, high = pair.get("/models/tomato").json()["concepts"][0]["range"]
    values = np.array([each["concepts"][0]["activation"] for each in leaves])
    above, below = (
        total(pair, "concept_activation_total", concept="c0", side=side, **tomato)
        for side in ("above", "below")
    )
    assert above - below == pytest.approx(values.sum())
    usual = total(pair, "concept_images_total", concept="c0", bin="usual", **tomato)
    assert usual == ((low <= values) & (values <= high)).sum()
    slots = [each["concepts"][0]["slot"] for each in shapes]
    won = total(pair, "concept_images_total", concept="c0", bin=f"slot {slots[0]}")
    assert won == slots.count(slots[0])
    assert total(pair, "concept_info", model="ecr", name="shape") == 1
    assert total(pair, "model_info", version=leaves[0]["model"]["version"]) == 1


@needs_prometheus
def test_promtool_passes_the_rules_their_tests_and_the_metrics(pair):
    command("check", "rules", ROOT / "deploy/alerts.yml", program=["promtool"])
    command("test", "rules", ROOT / "tests/server/alerts_test.yml", program=["promtool"])
    command("check", "metrics", program=["promtool"], input=pair.get("/metrics").text)


@needs_prometheus
def test_every_dashboard_query_has_data_on_a_real_prometheus(pair, tmp_path):
    job = {
        "job_name": "conceptlens",
        "static_configs": [{"targets": [pair.base_url.netloc.decode()]}],
    }
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(ROOT / "deploy/alerts.yml")],
        "scrape_configs": [job],
    }
    (tmp_path / "config.yml").write_text(json.dumps(config))
    panels = json.loads((ROOT / "deploy/dashboard.json").read_text())["panels"]
    queries = [
        target["expr"].replace("$__rate_interval", "1m").replace("$model", ".*")
        for panel in panels
        for target in panel["targets"]
    ]
    address = f"127.0.0.1:{free_port()}"

    def has_data(query):
        answer = httpx.get(
            f"http://{address}/api/v1/query", params={"query": query}, trust_env=False
        )
        found = answer.json()["data"]["result"] if answer.is_success else []
        return any(math.isfinite(float(each["value"][1])) for each in found)

    def all_have_data():
        pair.post("/traverse?model=ecr&size=64", content=IMAGES[0])
        pair.post("/predict?model=tomato", content=IMAGES[0])
        try:
            while queries and has_data(queries[-1]):
                queries.pop()
        except httpx.TransportError:  # it is still starting
            return False
        return not queries

    options = [
        "--config.file=config.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address={address}",
    ]
    with subprocess.Popen(["prometheus", *options], cwd=tmp_path) as prometheus:
        try:
            assert len(queries) >= 10 and eventually(all_have_data)
        finally:
            prometheus.kill()
