"""A program written against a release keeps working."""

import pytest

from helpers import serving
from releases import recording
from releases.holding import assert_holds, recorded


@pytest.fixture(scope="module")
def server(stored):
    models = [name if name in recording.SHIPPED else f"bundles/{name}" for name in recording.SERVED]
    with serving(*models, "--device", "cpu", cwd=stored) as client:
        yield client


def assert_nothing_more_is_required(found, expected):
    for name, options in expected.items():
        for added in found[name].keys() - options.keys():
            assert not found[name][added].get("required"), f"{name} now requires {added}"


@pytest.mark.parametrize("model", recording.SERVED)
def test_routes_give_the_recorded_answers(server, release, stored, model):
    found = recording.route_answers(server, stored, model)
    assert_holds(found, recorded(release, "answers")[model])


def test_routes_keep_their_options_and_metrics_their_labels(server, release, stored):
    server.post("/traverse?model=discs&steps=2", content=(stored / "probes/disc.png").read_bytes())
    expected, routes = recorded(release, "interface"), recording.route_options(server)
    assert_holds(routes, expected["routes"])
    assert_nothing_more_is_required(routes, expected["routes"])
    assert_holds(recording.metric_labels(server), expected["metrics"])


def test_commands_keep_their_flags(release):
    expected, found = recorded(release, "interface")["commands"], recording.command_flags()
    assert_holds(found, expected)
    assert_nothing_more_is_required(found, expected)


def test_python_keeps_its_names_and_parameters(release):
    expected, found = recorded(release, "interface")["python"], recording.python_interface()
    assert_holds(found, expected)
    assert_nothing_more_is_required(found, expected)
    assert_nothing_more_is_required(found["Model"], expected["Model"])


@pytest.mark.parametrize(
    "changed", [{"a": [1.01]}, {"a": [1.0, 2.0]}, {"b": [1.0]}, {"a": ["1.0"]}]
)
def test_a_changed_answer_would_be_noticed(changed):
    assert_holds({"a": [1.0001], "added": 1}, {"a": [1.0]})
    with pytest.raises(AssertionError):
        assert_holds(changed, {"a": [1.0]})
