"""MPI3D, Shapes3D and SmallNORB from their official files, with the CLAP paper's label rules.

The paper tests on 40%, 10% and 10% of them. It has no validation split; a tenth of its training
images make one here.
"""

import math
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from gzip import GzipFile
from pathlib import Path
from typing import IO, Any
from zlib import error as InflationError

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from conceptlens.errors import InvalidData, NotFound
from conceptlens.util.extras import need_extra
from conceptlens.util.progress import Progress

from .writing import Example, write_examples

_IMAGE = (64, 64, 3)
_MPI3D = {"colour": 6, "shape": 6, "size": 2, "height": 3, "background": 3, "x": 40, "y": 40}
_SHAPES3D = ("floor", "wall", "hue", "scale", "shape", "orientation")
_NORB = ("category", "instance", "elevation", "azimuth", "lighting")
_NORB_TYPES = {0x1E3D4C55: "u1", 0x1E3D4C54: "<i4"}

Rules = Callable[..., Sequence[bool]]


def _mpi3d_rules(colour: int, shape: int, size: int, **_: int) -> Sequence[bool]:
    return (
        colour in (0, 1, 4, 5) and shape in (0, 1, 2, 5) and size == 0,
        colour in (1, 2, 3) and size == 1,
        shape in (0, 4),
        shape in (2, 3, 4),
    )


def _shapes3d_rules(hue: int, scale: int, **_: int) -> Sequence[bool]:
    return scale <= 5 and hue >= 3, scale >= 3 and hue >= 3, scale <= 4 and hue >= 2, scale >= 5


def _norb_rules(instance: int, lighting: int, **_: int) -> Sequence[bool]:
    late, bright = instance >= 5, lighting >= 3
    return late and bright, late and not bright, not late and bright, not bright


@contextmanager
def _reading(path: Path, what: str) -> Iterator[None]:
    if not path.exists():
        raise NotFound(f"There is no file or folder {path}.")
    try:
        yield
    except (KeyError, ValueError, EOFError, InflationError, zipfile.BadZipFile, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # the disk's fault, not the file's
            raise
        raise InvalidData(f"{path} isn't {what}, or is cut short: {error}") from error


def _write(
    out: Path,
    factors: Mapping[str, NDArray[Any]],
    image_at: Callable[[int], Image.Image],
    rules: Rules,
    test: float,
    most: int | None,
    progress: Progress,
) -> None:
    """`image_at` is asked in rising order, so that a compressed file is read through once."""
    random, count = np.random.default_rng(0), len(next(iter(factors.values())))
    rows = np.sort(random.permutation(count)[:most])
    places = (random.permutation(len(rows)) + 0.5) / len(rows)

    def examples() -> Iterator[Example]:
        for row, place in zip(rows.tolist(), places, strict=True):
            values = {name: int(column[row]) for name, column in factors.items()}
            labels = {f"rule{number}": holds for number, holds in enumerate(rules(**values), 1)}
            split = "test" if place < test else "val" if place < test + (1 - test) / 10 else "train"
            yield image_at(row), list(values.values()), labels, split

    write_examples(out, list(factors), examples(), len(rows), progress)


def write_mpi3d(source: Path, out: Path, most: int | None, progress: Progress) -> None:
    """The 13 GB array is streamed. Its order alone tells the factors."""
    what = "an MPI3D file, such as mpi3d_real.npz"
    with _reading(source, what), zipfile.ZipFile(source) as archive:
        stream = archive.open("images.npy")
        version = np.lib.format.read_magic(stream)
        read = (
            np.lib.format.read_array_header_1_0
            if version == (1, 0)
            else np.lib.format.read_array_header_2_0
        )
        shape, by_column, dtype = read(stream)
        # A file may hold fewer positions of the arm, the last two factors.
        side = math.isqrt(math.prod(shape[:-3]) // math.prod(list(_MPI3D.values())[:-2]))
        sizes = (*list(_MPI3D.values())[:-2], side, side)
        if (
            shape[-3:] != _IMAGE
            or by_column
            or dtype != np.uint8
            or math.prod(sizes) != math.prod(shape[:-3])
            or not side
        ):
            raise ValueError(f"its images are {dtype} of shape {shape}")
        start, length = stream.tell(), math.prod(_IMAGE)

        def image_at(row: int) -> Image.Image:
            stream.seek(start + row * length)
            return Image.frombytes("RGB", _IMAGE[:2], stream.read(length))

        factors = dict(zip(_MPI3D, np.indices(sizes, np.int8).reshape(len(sizes), -1), strict=True))
        _write(out, factors, image_at, _mpi3d_rules, 0.4, most, progress)


def write_shapes3d(source: Path, out: Path, most: int | None, progress: Progress) -> None:
    need_extra("train", "Shapes3D", "h5py")
    import h5py

    # The file's compressed chunks each span thousands of images, so many must stay in memory.
    with (
        _reading(source, "3dshapes.h5"),
        h5py.File(source, rdcc_nbytes=2**29, rdcc_nslots=100_003) as file,
    ):
        images, values = file["images"], np.asarray(file["labels"])
        if (
            images.shape[1:] != _IMAGE
            or images.dtype != np.uint8
            or values.shape != (len(images), 6)
        ):
            raise ValueError(f"it has images of shape {images.shape} and labels of {values.shape}")
        ranks = (np.unique(column, return_inverse=True)[1] for column in values.T)
        factors = dict(zip(_SHAPES3D, ranks, strict=True))
        _write(
            out,
            factors,
            lambda row: Image.fromarray(images[row]),
            _shapes3d_rules,
            0.1,
            most,
            progress,
        )


def _norb_array(folder: Path, half: str, part: str) -> NDArray[Any]:
    """Despite its name no MATLAB file: a type, a rank, at least three sizes, then the values."""
    found = sorted(folder.glob(f"smallnorb-*-{half}-{part}.mat*"))
    if not found:
        raise NotFound(f"{folder} has no file smallnorb-...-{half}-{part}.mat, or .mat.gz.")
    stream: IO[bytes] | GzipFile
    with GzipFile(found[0]) if found[0].suffix == ".gz" else found[0].open("rb") as stream:
        content = stream.read()
    kind, rank = np.frombuffer(content, "<i4", 2).tolist()
    sizes = np.frombuffer(content, "<i4", max(rank, 3), offset=8)
    return np.frombuffer(content, _NORB_TYPES[kind], offset=8 + sizes.nbytes).reshape(sizes[:rank])


def write_smallnorb(source: Path, out: Path, most: int | None, progress: Progress) -> None:
    """As in the paper: the first camera's view, and the two official halves split anew."""
    with _reading(source, "a folder of SmallNORB files"):
        images, categories, details = (
            np.concatenate([_norb_array(source, half, part) for half in ("training", "testing")])
            for part in ("dat", "cat", "info")
        )
        if images.ndim != 4 or images.dtype != np.uint8 or len(images) != len(details):
            raise ValueError(f"it has images of shape {images.shape} for {len(details)} rows")
        factors = dict(zip(_NORB, np.column_stack([categories, details]).T, strict=True))

    def image_at(row: int) -> Image.Image:
        return Image.fromarray(images[row, 0]).resize(_IMAGE[:2], Image.Resampling.LANCZOS)

    _write(out, factors, image_at, _norb_rules, 0.1, most, progress)
