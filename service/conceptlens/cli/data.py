"""`inspect`, and the `data` commands, which draw data sets or convert published ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from ..util.progress import Progress
from ..util.terminal import Bars, note, say
from .options import (
    ConceptColumns,
    Data,
    Json,
    Picture,
    TableColumns,
    open_model,
    with_column_flags,
)

app = typer.Typer()
_data = typer.Typer(help="Make data sets.", no_args_is_help=True)
app.add_typer(_data, name="data")

Out = Annotated[Path, Option(help="A new folder.")]
Seed = Annotated[int, Option(min=0)]
Most = Annotated[int | None, Option(min=1, help="Take only this many images, at random.")]


@contextmanager
def _writing(out: Path) -> Iterator[Progress]:
    with Bars() as bars:
        yield bars.task("Writing images")
    note(f"Wrote {out}")


@app.command()
@with_column_flags
def inspect(
    data: Data,
    out: Picture = None,
    model: Annotated[
        str | None, Option(help="Read it as for this model. Default: a new one.")
    ] = None,
    as_json: Json = False,
    *,
    columns: TableColumns,
    concept_columns: ConceptColumns = None,
) -> None:
    """Say what is understood of labelled images. --out shows some as the model will see them."""
    from ..drawing.layout import check_png_name
    from ..explain.inspection import inspect
    from ..images import silence_decoders
    from ..labels import Columns

    silence_decoders()
    if out:
        check_png_name(out)
    loaded = open_model(model) if model else None
    with Bars() as bars:
        chosen = Columns.model_validate(columns)
        show = bars.note if as_json else say
        result = inspect(data, loaded, chosen, bars, show, concept_columns or ())
    if out:
        result.save(out)
        note(f"Wrote {out}. It shows some of your images.")
    if as_json:
        print(result.model_dump_json())


@_data.command()
def ecr(
    out: Out,
    variant: Annotated[
        Literal["plain", "half-circle", "nospot", "spot"],
        Option(help="nospot has spots that its pairs ignore; spot's pairs tell of them."),
    ] = "plain",
    seed: Seed = 0,
    pairs: Annotated[int, Option(min=1, help="Training pairs.")] = 5000,
    singles: Annotated[int, Option(min=1, help="Labelled single images in each split.")] = 2000,
) -> None:
    """Draw the iCSN paper's coloured shapes, with pairs and labels."""
    from conceptlens_training.data.ecr import write_ecr

    with _writing(out) as progress:
        write_ecr(out, variant, seed, pairs, singles, progress)


@_data.command()
def objects(
    out: Out, seed: Seed = 0, images: Annotated[int, Option(min=1, help="For training.")] = 10_000
) -> None:
    """Draw objects with known core and style factors, and labels that are rules on them."""
    from conceptlens_training.data.objects import write_objects

    with _writing(out) as progress:
        write_objects(out, seed, images, progress)


@_data.command()
def mpi3d(
    file: Annotated[Path, Argument(help="mpi3d_real.npz")], out: Out, most: Most = None
) -> None:
    """Convert MPI3D, with the CLAP paper's labels."""
    from conceptlens_training.data.published import write_mpi3d

    with _writing(out) as progress:
        write_mpi3d(file, out, most, progress)


@_data.command()
def shapes3d(
    file: Annotated[Path, Argument(help="3dshapes.h5")], out: Out, most: Most = None
) -> None:
    """Convert Shapes3D, with the CLAP paper's labels."""
    from conceptlens_training.data.published import write_shapes3d

    with _writing(out) as progress:
        write_shapes3d(file, out, most, progress)


@_data.command()
def smallnorb(
    folder: Annotated[Path, Argument(help="With the six .mat or .mat.gz files.")],
    out: Out,
    most: Most = None,
) -> None:
    """Convert SmallNORB, with the CLAP paper's labels."""
    from conceptlens_training.data.published import write_smallnorb

    with _writing(out) as progress:
        write_smallnorb(folder, out, most, progress)
