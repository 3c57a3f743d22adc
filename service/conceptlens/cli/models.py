"""Commands about models themselves."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from ..choices import DEFAULT_SIDE
from ..errors import InvalidRequest
from ..util.terminal import note, say, show_table
from ..util.text import label_text
from .options import AnnotationFolder, Caption, Json, ModelName, Size, open_model

if TYPE_CHECKING:
    from ..runtime.results import ModelInfo

app = typer.Typer()


@app.command()
def models(
    names: Annotated[
        list[str] | None, Argument(metavar="[MODEL]...", help="Show these in detail.")
    ] = None,
    as_json: Json = False,
    annotations: AnnotationFolder = None,
) -> None:
    """List the shipped models, or show a model's labels and concepts."""
    from ..bundle.store import shipped

    chosen = names or map(str, shipped().values())
    infos = [open_model(name, annotations=annotations).info() for name in chosen]
    if as_json:
        print(json.dumps({"models": [info.model_dump(mode="json") for info in infos]}))
        return
    show_table(
        [["Name", "Version", "Kind", "Labels", "Concepts", "About"]]
        + [
            [i.name, i.version, i.kind, str(len(i.labels)), str(len(i.concepts)), i.about.title]
            for i in infos
        ]
    )
    if names:
        for info in infos:
            _show_details(info)


def _show_details(info: "ModelInfo") -> None:
    labels = ", ".join(label_text(each.name, each.reliable) for each in info.labels)
    say(f"Labels of {info.name}: {labels or 'none'}")
    rows = [["Concept", "Name", "Note"]]
    for concept in info.concepts:
        used = [(f"  slot {each.slot}", each) for each in concept.slots or () if each.share]
        for id, each in [(concept.id, concept), *used]:
            mark = " (model-labelled)" if each.model_labelled else ""
            rows.append([id, f"{each.name or ''}{mark}", each.note or ""])
        rows += [["", f"  {each.name}", ""] for each in concept.values or ()]
    show_table(rows)


@app.command()
def sample(
    model: ModelName,
    out: Annotated[Path, Option(help="The PNG to write.")],
    label: Annotated[str | None, Option(help="Draw a typical image with this label.")] = None,
    concept: Annotated[str | None, Option(help="Draw what this concept means instead.")] = None,
    slot: Annotated[int | None, Option(help="With --concept: one of its slots.")] = None,
    size: Size = DEFAULT_SIDE,
    caption: Caption = True,
) -> None:
    """Draw a synthetic image from a model. For one to send back, use --no-caption."""
    from ..drawing.layout import save_png
    from ..explain import samples

    if concept and not label:
        picture = samples.prototype(open_model(model), concept, slot, size, caption)
    elif concept is None and slot is None:
        picture = samples.sample(open_model(model), label, size, caption)
    else:
        raise InvalidRequest("Give either --label, or --concept with or without --slot.")
    save_png(picture, out)
    note(f"Wrote {out}")


@app.command()
def name(
    concept: Annotated[str, Argument(help="The concept's id, such as c0.")],
    model: ModelName,
    text: Annotated[str | None, Argument(metavar="[NAME]", help="'' removes the name.")] = None,
    slot: Annotated[int | None, Option(help="Name this slot of the concept.")] = None,
    remark: Annotated[str | None, Option("--note", help="A longer remark.")] = None,
    model_labelled: Annotated[
        bool, Option("--model-labelled", help="The name comes from a model, not a person.")
    ] = False,
    annotations: AnnotationFolder = None,
) -> None:
    """Name a concept or a slot. Running servers use the name at once."""
    changes: dict[str, object] = {} if remark is None else {"note": remark or None}
    if text is not None:
        changes |= {"name": text, "model_labelled": model_labelled}
    if not changes:
        raise InvalidRequest("Give a name, a --note or both.")
    names = open_model(model, annotations=annotations).names
    names.change(concept, changes, slot)
    title = names.title(concept)
    say(title if slot is None else f"{title}, {names.value_text(concept, slot)}")
