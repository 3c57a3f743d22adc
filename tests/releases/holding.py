"""Compares today's answer with a release's."""

import json

import pytest


def recorded(release, name):
    return json.loads((release / f"{name}.json").read_text())


def assert_holds(found, expected, where="", absolute=1e-3, relative=1e-3):
    """All that was recorded is still there. Fields may be added, and numbers may be rounded."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            if expected.get("required") is True and name in ("required", "default"):
                continue  # an argument may become optional
            assert name in found, f"{where} has lost {name!r}"
            tolerance = 0.02 if name == "thumbnail" else absolute
            assert_holds(found[name], value, f"{where}/{name}", tolerance, relative)
    elif isinstance(expected, list) and where.endswith("/capabilities"):
        assert set(expected) <= set(found), where
    elif isinstance(expected, list) and where.endswith("/body/labels") and "POST" in where:
        # A counterfactual leaves labels tied, and rounding then decides their order.
        probabilities = [label["probability"] for label in found]
        assert probabilities == sorted(probabilities, reverse=True), where
        by_name = [{label["name"]: label for label in labels} for labels in (found, expected)]
        assert by_name[0].keys() == by_name[1].keys(), where
        assert_holds(*by_name, f"{where} by name", absolute, relative)
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for index, (own, value) in enumerate(zip(found, expected, strict=True)):
            assert_holds(own, value, f"{where}/{index}", absolute, relative)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, abs=absolute, rel=relative), where
    else:
        assert (found, type(found)) == (expected, type(expected)), where
