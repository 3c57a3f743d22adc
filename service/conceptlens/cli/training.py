"""Commands that need the `train` extra."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from ..choices import Kind
from ..errors import InvalidRequest
from ..util.extras import need_extra
from ..util.terminal import Bars, note, resumable, show_table
from .measuring import show_bundle
from .options import (
    AnnotationFolder,
    ConceptColumns,
    Data,
    DeviceName,
    Json,
    ModelName,
    TableColumns,
    open_model,
    with_column_flags,
)

app = typer.Typer()


def _prepare() -> None:
    from ..images import silence_decoders

    need_extra("train", "This command", "torch", "onnxscript", "safetensors", "tensorboard")
    silence_decoders()


def _flags(steps: int | None, seed: int | None, columns: TableColumns) -> dict[str, object]:
    flags = {"steps": steps, "seed": seed, "columns": columns}
    return {name: flag for name, flag in flags.items() if flag is not None}


@contextmanager
def _training(out: Path) -> Iterator[Bars]:
    with resumable("the last checkpoint") as bars:
        yield bars
    if os.environ.get("RANK", "0") == "0":  # under torchrun, one process speaks for all
        note(f"Done. Next: conceptlens export {out} --out BUNDLE")


@app.command()
@with_column_flags
def train(
    kind: Annotated[Kind, Argument(help="The kind of model.")],
    data: Data,
    out: Annotated[Path, Option(help="The run's folder. Repeat the command to resume.")],
    config: Annotated[Path | None, Option(help="A TOML file of settings.")] = None,
    start: Annotated[
        str | None, Option("--from", metavar="MODEL", help="Go on from this bundle's weights.")
    ] = None,
    steps: Annotated[int | None, Option(help="Overrides the config's.")] = None,
    seed: Annotated[int | None, Option(help="Overrides the config's.")] = None,
    *,
    columns: TableColumns,
    concept_columns: ConceptColumns = None,
    mask_column: Annotated[
        str | None, Option(help="For parts: the column of masks of what the concepts describe.")
    ] = None,
    discover: Annotated[
        int | None, Option(help="For parts: also find up to this many concepts of its own.")
    ] = None,
    folds: Annotated[
        int | None, Option(help="For parts: learn from all images, and measure on so many folds.")
    ] = None,
    backbone: Annotated[
        str | None,
        Option(
            metavar="NAME|FOLDER", help="For parts or CLAP: a Hugging Face model, or its folder."
        ),
    ] = None,
    boxes: Annotated[
        Path | None, Option(help="For parts: a table of boxes around some images' findings.")
    ] = None,
    no_pictures: Annotated[
        bool, Option("--no-pictures", help="For parts: stop when the model can predict.")
    ] = False,
    device: DeviceName = "auto",
) -> None:
    """Train parts or CLAP on labelled images, or iCSN on pairs of images."""
    _prepare()
    from conceptlens_training.methods import METHODS
    from conceptlens_training.train import train

    flags: dict[str, Any] = _flags(
        steps, seed, columns | ({"mask": mask_column} if mask_column else {})
    )
    if concept_columns:
        flags |= METHODS[kind].settings_for_concept_columns(concept_columns)
    further = {"discover": discover, "folds": folds}
    if given := {name: value for name, value in further.items() if value is not None}:
        flags["supervised"] = flags.get("supervised", {}) | given
    if kind != "parts" and (given or mask_column):
        raise InvalidRequest("--mask-column, --discover and --folds are for a parts model.")
    if backbone:
        flags |= METHODS[kind].settings_for_backbone(backbone)
    if no_pictures:
        flags |= METHODS[kind].settings_without_pictures()
    with _training(out) as bars:
        train(kind, data, out, config, flags, start, device, bars, boxes)


@app.command()
@with_column_flags
def revise(
    source: Annotated[str, Argument(metavar="RUN|MODEL", help="It is left as it is.")],
    feedback: Annotated[Path, Option(help="A JSON file of rules.")],
    data: Annotated[Path, Option(help="The model's training data, or data like it.")],
    out: Annotated[Path, Option(help="The new run's folder. Repeat the command to resume.")],
    images: Annotated[Path | None, Option(help="A folder with the feedback's images.")] = None,
    steps: Annotated[int | None, Option(help="Training steps, for parts and iCSN.")] = None,
    seed: Annotated[int | None, Option()] = None,
    boxes: Annotated[Path | None, Option(help="For parts: the boxes that it learned from.")] = None,
    no_boxes: Annotated[bool, Option("--no-boxes", help="Go on without those boxes.")] = False,
    as_json: Json = False,
    *,
    columns: TableColumns,
    device: DeviceName = "auto",
    annotations: AnnotationFolder = None,
) -> None:
    """Correct or extend a model's concepts from feedback, into a new run."""
    _prepare()
    from conceptlens_training.core.feedback import read_feedback
    from conceptlens_training.core.feedback_files import FeedbackFiles
    from conceptlens_training.parents import open_parent
    from conceptlens_training.revise import revise

    from ..reports.tables import figure

    rules = read_feedback(feedback)
    parent = open_parent(source, rules.model, annotations)
    files = FeedbackFiles(feedback.parent, images, data if data.is_dir() else data.parent)
    with _training(out) as bars:
        flags = _flags(steps, seed, columns)
        figures = revise(parent, rules, files, data, out, flags, device, bars, boxes, no_boxes)
    if as_json:
        print(json.dumps({name: {"before": old, "after": new} for name, old, new in figures}))
    else:
        rows = [
            [name, *(str(x) if isinstance(x, int) else figure(x) for x in both)]
            for name, *both in figures
        ]
        show_table([["Measure", "Before", "After"], *rows])


@app.command()
@with_column_flags
def adapt(
    data: Data,
    model: ModelName,
    out: Annotated[Path, Option(help="The new bundle's folder.")],
    unlabelled: Annotated[
        Path | None, Option(help="A folder of more of the laboratory's images, without labels.")
    ] = None,
    as_json: Json = False,
    *,
    columns: TableColumns,
    annotations: AnnotationFolder = None,
) -> None:
    """Fit a model to another laboratory, from about five of its images of each label."""
    _prepare()
    from conceptlens_training.adapt.command import adapt

    from ..labels import Columns

    parent = open_model(model, "cpu", annotations)
    with Bars() as bars:
        adapt(parent, data, out, unlabelled, Columns.model_validate(columns), bars)
    show_bundle(out, as_json)


@app.command()
def export(
    run: Annotated[Path, Argument(help="A run's folder.")],
    out: Annotated[Path, Option(help="The bundle's folder. Its name is the model's name.")],
    split: Annotated[
        Literal["val", "test"] | None,
        Option(help="The images for the card's figures. Use val while you choose settings."),
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace a bundle and its card. Names are kept.")
    ] = False,
    examples: Annotated[
        bool, Option("--examples", help="Put patches of real training images into the bundle.")
    ] = False,
    int8: Annotated[
        bool | None, Option(help="A parts model's encoder in eight bits. Default: as its parent.")
    ] = None,
    samples: Annotated[
        str | None,
        Option(metavar="FOLDER|MODEL", help="For parts: synthetic images to choose samples from."),
    ] = None,
    decline: Annotated[
        Path | None,
        Option(metavar="DATA", help="Images like the model's own that it isn't meant for."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Turn a run into an ONNX bundle with its model card."""
    _prepare()
    from conceptlens_training.export.bundle import export

    with Bars() as bars:
        export(run, out, split, overwrite, bars, examples, int8, samples, decline)
    show_bundle(out, as_json)
