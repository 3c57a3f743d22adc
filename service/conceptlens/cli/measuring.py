"""Commands that take a model and labelled images."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from .options import (
    AnnotationFolder,
    Data,
    DeviceName,
    Json,
    ModelName,
    Picture,
    TableColumns,
    need_output,
    open_model,
    with_column_flags,
)
from .terminal import Bars, note, say, show_table

if TYPE_CHECKING:
    from ..bundle.manifest import Task
    from ..bundle.measures import Scores

app = typer.Typer()


def show_scores(title: str, scores: "Scores", task: "Task") -> None:
    from ..render import tables

    say(title)
    show_table(tables.summary(scores, task))
    show_table(tables.by_label(scores, task))


@app.command()
@with_column_flags
def evaluate(
    data: Data,
    model: ModelName,
    split: Annotated[
        str | None, Option(help="train, val, test or all. Default: test, if the data is split.")
    ] = None,
    by: Annotated[list[str] | None, Option(help="Also for each value of this column.")] = None,
    report: Annotated[Path | None, Option(help="Write an HTML report, with plots.")] = None,
    as_json: Json = False,
    *,
    columns: TableColumns,
    device: DeviceName = "auto",
    annotations: AnnotationFolder = None,
) -> None:
    """Measure a model on labelled images, with 95% intervals by patient."""
    from ..evaluation.evaluate import run_evaluation
    from ..labels import Columns
    from ..render.report import check_report_name, with_report

    if report:
        check_report_name(report)
    loaded = open_model(model, device, annotations)
    chosen = Columns.model_validate(columns)
    with Bars() as bars:
        result, encoded = run_evaluation(
            loaded, data, split, by or (), chosen, bars.task("Scoring")
        )
    for text in result.notes:
        note(text)
    if as_json:
        print(result.model_dump_json())
    else:
        show_scores(f"{loaded.id.name}, split: {result.split}", result.scores, result.task)
        for each in result.measured:
            say(str(each))
        for group in result.subgroups:
            show_scores(f"{group.column}: {group.value}", group.scores, result.task)
    if report:
        with_report(loaded, result, encoded).save_report(report)
        note(f"Wrote {report}")


@app.command()
@with_column_flags
def calibrate(
    data: Data,
    model: ModelName,
    out: Annotated[Path, Option(help="The new bundle's folder.")],
    split: Annotated[
        str | None, Option(help="train, val, test or all. Default: val, if the data is split.")
    ] = None,
    sensitivity: Annotated[
        float | None, Option(help="Set multi-label thresholds for this, not by Youden's J.")
    ] = None,
    as_json: Json = False,
    *,
    columns: TableColumns,
    device: DeviceName = "auto",
    annotations: AnnotationFolder = None,
) -> None:
    """Refit probabilities, thresholds and familiarity to a site's own images."""
    from ..evaluation.calibrate import run_calibration
    from ..labels import Columns
    from ..publish import publish

    loaded = open_model(model, device, annotations)
    chosen = Columns.model_validate(columns)
    with Bars() as bars:
        advance = bars.task("Scoring")
        bundle, notes = run_calibration(loaded, data, out, split, sensitivity, chosen, advance)
    publish(bundle, out, loaded.names.read())
    for text in notes:
        note(text)
    show_bundle(out, as_json)


@app.command()
@with_column_flags
def examples(
    data: Annotated[Path, Argument(help="A folder of images, class folders or a label table.")],
    model: ModelName,
    out: Picture = None,
    concept: Annotated[str | None, Option(help="One concept. Default: each in turn.")] = None,
    split: Annotated[str | None, Option(help="train, val or test. Default: all.")] = None,
    as_json: Json = False,
    *,
    columns: TableColumns,
    device: DeviceName = "auto",
    annotations: AnnotationFolder = None,
) -> None:
    """Show each concept's real patches, and where they lie. --json lists their files."""
    from ..labels import Columns
    from ..render.examples import examples
    from ..render.layout import check_png_name

    need_output(out, as_json)
    if out:
        check_png_name(out)
    loaded = open_model(model, device, annotations)
    chosen = Columns.model_validate(columns)
    with Bars() as bars:
        result = examples(loaded, data, concept, split, chosen, bars.task("Looking"))
    for text in result.notes:
        note(text)
    if out:
        result.save(out)
        note(f"Wrote {out}. It shows parts of your images.")
    if as_json:
        print(json.dumps(result.model_dump()))


def show_bundle(folder: Path, as_json: bool) -> None:
    """After writing one."""
    info = open_model(str(folder)).info()
    if as_json:
        print(info.model_dump_json())
    elif info.metrics.scores:
        show_scores(f"On the {info.metrics.split} images", info.metrics.scores, info.task)
    note(f"Wrote {folder}, version {info.version}. Its card is {folder / 'README.md'}.")
