"""Commands that take a model and labelled images."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from ..errors import InvalidRequest
from ..util.terminal import Bars, note, say, show_table
from ..util.text import Table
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

if TYPE_CHECKING:
    from ..bundle.manifest import Task
    from ..bundle.measures import ConceptAgreement, Corrections, Scores
    from ..labels import Dataset

app = typer.Typer()

WeightColumn = Annotated[
    str | None, Option(help="The table's column of sampling weights: 1 over each row's chance.")
]


def _by_label(terms: list[str]) -> dict[str, str]:
    settings = {name.strip(): text for name, _, text in (each.rpartition("=") for each in terms)}
    if "" in settings or len(settings) < len(terms):
        raise InvalidRequest("Give one --label NAME=SETTING for each label, as in Mass=ppv:0.5.")
    return settings


def show_scores(title: str, scores: "Scores", task: "Task", with_remarks: bool = True) -> None:
    from ..reports import tables

    say(title)
    show_table(tables.summary(scores, task))
    show_table(tables.by_label(scores, task))
    for text in tables.remarks(scores) if with_remarks else ():
        say(text)


def show_agreement(
    entries: Sequence["ConceptAgreement"], corrections: "Corrections | None"
) -> None:
    from ..reports.agreement import agreement_blocks

    _show_blocks(agreement_blocks(entries, corrections))


def _show_blocks(blocks: Sequence[str | Table]) -> None:
    for block in blocks:
        say(block) if isinstance(block, str) else show_table(block)


class _Notes:
    """Shows the summary of the data at once, and later those notes that it didn't have."""

    def __init__(self, bars: Bars) -> None:
        self._bars = bars
        self._shown: list[str] = []

    def announce(self, dataset: "Dataset") -> None:
        from ..labels.summary import describe

        self._shown = describe(dataset)
        for line in self._shown:
            self._bars.note(line)

    def show_the_rest(self, notes: list[str]) -> None:
        for text in notes:
            if text not in self._shown:
                note(text)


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
    boxes: Annotated[
        Path | None, Option(help="A table of boxes, to measure where the evidence lies.")
    ] = None,
    weight_column: WeightColumn = None,
    as_json: Json = False,
    *,
    columns: TableColumns,
    device: DeviceName = "auto",
    annotations: AnnotationFolder = None,
) -> None:
    """Measure a model on labelled images, with 95% intervals."""
    from ..evaluation.evaluate import run_evaluation
    from ..labels import Columns
    from ..reports import tables
    from ..reports.report import check_report_name, with_report

    if report:
        check_report_name(report)
    loaded = open_model(model, device, annotations)
    chosen = Columns.model_validate(columns | {"weight": weight_column})
    with Bars() as bars:
        notes = _Notes(bars)
        result, encoded = run_evaluation(
            loaded, data, split, by or (), chosen, bars.task("Scoring"), boxes, notes.announce
        )
    notes.show_the_rest(result.notes)
    if as_json:
        print(result.model_dump_json())
    else:
        show_scores(f"{loaded.id.name}, split: {result.split}", result.scores, result.task)
        if result.pointing:
            show_table(tables.pointing(result.pointing))
        show_agreement(result.concept_agreement, result.corrections)
        for each in result.measured:
            say(str(each))
        for group in result.subgroups:
            show_scores(f"{group.column}: {group.value}", group.scores, result.task, False)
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
        float | None, Option(help="Set multi-label thresholds for this sensitivity.")
    ] = None,
    specificity: Annotated[float | None, Option(help="Or for this specificity.")] = None,
    ppv: Annotated[float | None, Option(help="Or for this positive predictive value.")] = None,
    npv: Annotated[float | None, Option(help="Or for this negative predictive value.")] = None,
    youden: Annotated[
        bool, Option("--youden", help="Or by Youden's J. Default: normal images stay mostly clear.")
    ] = False,
    label: Annotated[
        list[str] | None,
        Option(metavar="NAME=SETTING", help="For one label: Mass=ppv:0.5, or Hernia=unreported."),
    ] = None,
    uncertain: Annotated[
        str | None,
        Option(metavar="SETTING", help="An uncertain band, down to such as sensitivity:0.9."),
    ] = None,
    weight_column: WeightColumn = None,
    as_json: Json = False,
    *,
    columns: TableColumns,
    device: DeviceName = "auto",
    annotations: AnnotationFolder = None,
) -> None:
    """Refit probabilities, thresholds and familiarity to a site's own images."""
    from ..evaluation.calibrate import run_calibration
    from ..evaluation.thresholds import operating_points_from
    from ..labels import Columns
    from ..reports.publish import publish

    shares = {"sensitivity": sensitivity, "specificity": specificity, "ppv": ppv, "npv": npv}
    points = operating_points_from(shares, youden, _by_label(label or []), uncertain)
    loaded = open_model(model, device, annotations)
    chosen = Columns.model_validate(columns | {"weight": weight_column})
    with Bars() as bars:
        notes, advance = _Notes(bars), bars.task("Scoring")
        bundle, texts = run_calibration(
            loaded, data, out, split, points, chosen, advance, notes.announce
        )
    publish(bundle, out, loaded.names.read())
    notes.show_the_rest(texts)
    show_bundle(out, as_json)


@app.command()
@with_column_flags
def compare(
    data: Data,
    model: Annotated[list[str], Option(help="Twice: the model in use, and then the other.")],
    split: Annotated[
        str | None, Option(help="train, val, test or all. Default: test, if the data is split.")
    ] = None,
    report: Annotated[Path | None, Option(help="Write an HTML report, with the cases.")] = None,
    weight_column: WeightColumn = None,
    as_json: Json = False,
    *,
    columns: TableColumns,
    device: DeviceName = "auto",
) -> None:
    """Put two models on the same images. --json lists every case whose decision changed."""
    from ..evaluation.compare import run_comparison
    from ..labels import Columns
    from ..reports import comparison
    from ..reports.report import check_report_name

    if len(model) != 2:
        raise InvalidRequest("Give --model twice.")
    if report:
        check_report_name(report)
    first, second = (open_model(name, device) for name in model)
    chosen = Columns.model_validate(columns | {"weight": weight_column})
    with Bars() as bars:
        result = run_comparison(first, second, data, split, chosen, bars)
    for text in result.notes:
        note(text)
    if as_json:
        print(result.model_dump_json())
    else:
        for by_label in (False, True):
            show_table(comparison.differences_table(result, by_label))
        say(f"* The interval leaves out zero. {comparison.changes_in_words(result)}")
    if report:
        comparison.save_comparison(result, report)
        note(f"Wrote {report}")


@app.command()
@with_column_flags
def describe(
    data: Annotated[Path, Argument(help="A folder of images, class folders or a label table.")],
    model: ModelName,
    out: Annotated[Path, Option(metavar="TABLE", help="The label table to write, as CSV.")],
    count: Annotated[int, Option(min=1, help="Choose at most this many images.")] = 100,
    *,
    columns: TableColumns,
    device: DeviceName = "auto",
) -> None:
    """Copy your table, and put the images that are most worth describing into its first rows."""
    from ..evaluation.describe import run_description
    from ..labels import Columns

    loaded, chosen = open_model(model, device), Columns.model_validate(columns)
    with Bars() as bars:
        notes = run_description(loaded, data, out, count, chosen, bars.task("Looking"))
    for text in notes:
        note(text)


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
    from ..drawing.layout import check_png_name
    from ..explain.examples import examples
    from ..labels import Columns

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
    from ..reports.adaptation import adaptation_blocks

    model = open_model(str(folder))
    info = model.info()
    if as_json:
        print(info.model_dump_json())
    elif blocks := adaptation_blocks(model.manifest):
        _show_blocks(blocks)
        show_agreement(info.metrics.concept_agreement, None)
    elif info.metrics.scores:
        show_scores(f"On the {info.metrics.split} images", info.metrics.scores, info.task)
        show_agreement(info.metrics.concept_agreement, info.metrics.corrections)
    note(f"Wrote {folder}, version {info.version}. Its card is {folder / 'README.md'}.")
