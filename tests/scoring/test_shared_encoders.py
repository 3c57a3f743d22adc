"""The processes that run the encoder for all workers, with the CPU standing in for two GPUs."""

import contextlib

import pytest

import conceptlens
from conceptlens.pipeline import encoders
from conceptlens.scoring import job


def test_workers_that_share_encoders_write_the_same_table(
    many, many_scored, bundle, rows_of, tmp_path, monkeypatch
):
    addresses = []

    def watched(given, count):
        with encoders.with_encoders(given, count) as shared:
            addresses.extend(shared.encoders)
            yield shared

    monkeypatch.setattr(job, "gpu_count", lambda _: 2)
    monkeypatch.setattr(
        "conceptlens.scoring.pools.with_encoders", contextlib.contextmanager(watched)
    )
    conceptlens.score(bundle, many / "7", tmp_path / "r.csv", workers=2, device="cpu")
    rows, expected = rows_of(tmp_path / "r.csv"), rows_of(many_scored)["7/0.png"]
    assert len(set(addresses)) == 2 and len(rows) == 25
    for row in rows.values():
        for column in (name for name in row if name.startswith("contribution.")):
            assert float(row[column]) == pytest.approx(float(expected[column]), abs=1e-4)
