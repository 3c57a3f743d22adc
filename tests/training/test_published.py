"""Small files in the official formats. Each image's first pixels spell its factors."""

import gzip
import itertools
from collections import Counter

import h5py
import numpy as np
import pytest
from PIL import Image

from conceptlens.errors import InvalidData
from conceptlens.labels import read_dataset
from conceptlens_training.data.objects import CORE, STYLE, write_objects
from conceptlens_training.data.published import write_mpi3d, write_shapes3d, write_smallnorb
from conceptlens_training.methods import read_config
from helpers import ROOT, Quiet, command

QUIET = Quiet().task("")


def spelling(factors):
    images = np.zeros((len(factors), 64, 64, 3), np.uint8)
    images[:, 0, : factors.shape[1], 0] = factors
    return images


def columns(dataset, *names):
    return np.array([dataset.column(name) for name in names], int)


def spelled(dataset, count):
    return np.array([np.asarray(Image.open(file))[0, :count, 0] for file in dataset.files]).T


def test_mpi3d_gets_its_factors_from_the_order_and_the_papers_labels(tmp_path):
    grid = np.array(list(itertools.product(*map(range, (6, 6, 2, 3, 3, 2, 2)))))
    np.savez_compressed(tmp_path / "real.npz", images=spelling(grid))
    command("data", "mpi3d", tmp_path / "real.npz", "--out", tmp_path / "out", "--most", 500)
    dataset = read_dataset(tmp_path / "out")
    factors = columns(dataset, "colour", "shape", "size", "height", "background", "x", "y")
    assert (factors == spelled(dataset, 7)).all()
    assert Counter(dataset.splits) == {"train": 270, "val": 30, "test": 200}
    labels = dict(zip(map(tuple, factors[:3].T.tolist()), dataset.targets.tolist(), strict=True))
    assert labels[1, 0, 0] == [1, 0, 1, 0]  # a small green cone
    assert labels[2, 4, 1] == [0, 1, 1, 1]  # a large red pyramid
    assert labels[3, 3, 0] == [0, 0, 0, 1]  # a small blue hexagon


def test_shapes3d_ranks_its_real_valued_factors(tmp_path):
    ranks = np.array([(0, 0, hue, scale, 0, 0) for hue in range(10) for scale in range(8)])
    with h5py.File(tmp_path / "3dshapes.h5", "w") as file:
        file.create_dataset("images", data=spelling(ranks), compression="gzip")
        file["labels"] = ranks * (0.1, 0.1, 0.1, 0.5 / 7, 1, 1) + (0, 0, 0, 0.75, 0, -30)
    write_shapes3d(tmp_path / "3dshapes.h5", tmp_path / "out", None, QUIET)
    dataset = read_dataset(tmp_path / "out")
    assert (columns(dataset, "hue", "scale") == spelled(dataset, 4)[2:]).all()
    assert dataset.targets.sum(0).tolist() == [6 * 7, 5 * 7, 5 * 8, 3 * 10]


def norb_file(array):
    kind = 507333717 if array.dtype == np.uint8 else 507333716
    sizes = [*array.shape, 1, 1][: max(3, array.ndim)]
    return np.array([kind, array.ndim, *sizes], "<i4").tobytes() + array.tobytes()


def write_norb(folder):
    for half, instances, packing in (("training", (4, 6), ".gz"), ("testing", (0, 5), "")):
        info = np.array([(each, 1, 2, light) for each in instances for light in range(6)], "<i4")
        images = np.zeros((len(info), 2, 96, 96), np.uint8)
        images[:, 0] = (10 * info[:, 0] + info[:, 3])[:, None, None]
        for part, array in (("dat", images), ("cat", info[:, 0] % 5), ("info", info)):
            content = gzip.compress(norb_file(array)) if packing else norb_file(array)
            (folder / f"smallnorb-5x9-{half}-{part}.mat{packing}").write_bytes(content)


def test_smallnorb_joins_both_halves_packed_or_not(tmp_path):
    write_norb(tmp_path)
    write_smallnorb(tmp_path, tmp_path / "out", None, QUIET)
    dataset = read_dataset(tmp_path / "out")
    instance, lighting = columns(dataset, "instance", "lighting")
    assert [Image.open(f).getpixel((63, 63)) for f in dataset.files] == list(
        10 * instance + lighting
    )
    assert dataset.targets.sum(0).tolist() == [6, 6, 6, 12]
    assert dataset.targets[(instance == 5) & (lighting == 2)].tolist() == [[0, 1, 0, 1]]


@pytest.mark.parametrize("writer", [write_mpi3d, write_shapes3d, write_smallnorb])
def test_a_wrong_or_cut_file_is_named_and_leaves_nothing(writer, tmp_path):
    write_norb(tmp_path)
    cut = tmp_path / "smallnorb-5x9-testing-dat.mat"
    cut.write_bytes(cut.read_bytes()[:-9])
    with pytest.raises(InvalidData, match="isn't .* or is cut short"):
        writer(tmp_path if writer is write_smallnorb else cut, tmp_path / "out", None, QUIET)
    assert not any(tmp_path.glob("*out*"))


def test_the_objects_labels_follow_from_the_core_factors_and_sizes_from_the_pixels(tmp_path):
    write_objects(tmp_path / "out", 0, 300, QUIET)
    dataset = read_dataset(tmp_path / "out")
    core = list(map(tuple, columns(dataset, *CORE).T))
    assert len({*zip(core, map(tuple, dataset.targets), strict=True)}) == len(set(core))
    assert len(dataset.labels) == 6 and set(STYLE) < set(dataset.columns)
    areas = [(np.ptp(np.asarray(Image.open(file)), axis=2) > 100).sum() for file in dataset.files]
    assert np.corrcoef(np.sqrt(areas), columns(dataset, "size")[0])[0, 1] > 0.99


@pytest.mark.parametrize(
    ("name", "weights"),
    {
        "mpi3d": (50, 0.05),
        "shapes3d": (10, 1e-4),
        "smallnorb": (50, 0.01),
        "plantvillage": (200, 0.01),
        "chestxray": (200, 0.05),
    }.items(),
)
def test_the_papers_configs_differ_only_in_their_two_weights(name, weights):
    own, other = (
        read_config("clap", ROOT / f"configs/paper/{n}.toml", {}) for n in (name, "mpi3d")
    )
    changes = dict(zip(("label_weight", "sparsity"), weights, strict=True))
    assert own == other.model_copy(update={"clap": other.clap.model_copy(update=changes)})
