import csv

import numpy as np
import pytest
from PIL import Image

from conceptlens_training.data.ecr import Thing, draw
from helpers import command


@pytest.mark.parametrize(
    ("shape", "areas"),
    [
        ("square", (1521, 529)),
        ("circle", (1193, 413)),
        ("triangle", (756, 251)),
        ("pentagon", (1280, 465)),
    ],
)
def test_shapes_have_the_papers_areas(shape, areas):
    for size, area in zip(("large", "small"), areas, strict=True):
        pixels = np.asarray(draw(Thing("red", shape, size, "no"), np.random.default_rng(0)))
        assert (pixels != 128).any(2).sum() == area


def test_pairs_share_some_factors_but_not_all_and_say_so_truly(ecr):
    with (ecr / "spot/pairs.csv").open(encoding="utf-8-sig") as table:
        rows = list(csv.DictReader(table))
    assert {row["shared"].count("|") + 1 for row in rows} == {1, 2, 3}
    for row in rows[:100]:
        centres = (
            Image.open(ecr / "spot" / row[n]).getpixel((32, 32)) for n in ("file_a", "file_b")
        )
        assert (len({each == (255, 255, 255) for each in centres}) == 1) == (
            "spot" in row["shared"]
        )


def test_a_seed_fixes_the_data(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        command(
            "data", "ecr", "--out", tmp_path / name, "--seed", seed, "--pairs", 9, "--singles", 3
        )
    a, b, c = ([f.read_bytes() for f in sorted((tmp_path / n).rglob("*.*"))] for n in "abc")
    assert a == b != c
