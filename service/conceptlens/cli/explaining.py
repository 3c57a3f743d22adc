"""Commands that explain images."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from ..choices import DEFAULT_MARGIN, DEFAULT_SIDE, DEFAULT_STEPS, Span, View
from ..errors import ConceptLensError, InvalidRequest, NotAnImage, NotFound, UnreadableImage
from ..util.terminal import Bars, fail, note, say, show_table
from ..util.text import label_text
from .options import (
    AnnotationFolder,
    Caption,
    DeviceName,
    ImageFile,
    Json,
    ModelName,
    Picture,
    Size,
    need_output,
    open_model,
)

if TYPE_CHECKING:
    from ..explain.evidence import EvidenceMap
    from ..explain.traversal import Traversal
    from ..explain.whatif import Intervention
    from ..runtime.model import Model
    from ..runtime.results import Prediction

app = typer.Typer()

_LABELS_SHOWN = 3


def _show(title: str, model: "Model", prediction: "Prediction") -> None:
    """The predicted labels, and a table of the leading labels' contributions."""
    reliable = {label.name: label.reliable for label in prediction.labels}
    names = [label_text(name, reliable[name]) for name in prediction.predicted]
    otherwise = "no finding" if prediction.assessment.assessed else "not assessed"
    say(f"{title}: {', '.join(names) or otherwise}" if reliable else title)
    say(prediction.reason)
    labels = prediction.labels[:_LABELS_SHOWN]
    from ..concepts.results import value_of

    rows = [["Concept", "Value", *(label_text(each.name, each.reliable) for each in labels)]]
    if labels:
        rows.append(["baseline", "", *(f"{each.baseline:+.2f}" for each in labels)])
    for concept, domain in zip(prediction.concepts, model.concepts.domains, strict=True):
        is_named = concept.name != concept.id and concept.reliable is None
        name = f"{concept.id} {concept.name}" if is_named else concept.id
        name += " (unreliable)" if concept.reliable is False else ""
        if domain.is_present(value := value_of(concept)):
            contributions = [f"{each.contributions[concept.id]:+.2f}" for each in labels]
            text = model.names.value_text(concept.id, value, False)
            text += f" ({concept.activation:.0%})" if concept.probabilities else ""
            rows.append([name, text, *contributions])
    if labels:
        rows.append(["logit", "", *(f"{each.logit:+.2f}" for each in labels)])
        rows.append(["probability", "", *(f"{each.probability:.3f}" for each in labels)])
    show_table(rows)
    if prediction.check_first and prediction.predicted:
        say(f"Check first: {', '.join(prediction.check_first[:_LABELS_SHOWN])}")


@app.command()
def predict(
    images: Annotated[list[Path], Argument(help="PNG, JPEG, TIFF, DICOM or other images.")],
    model: ModelName,
    as_json: Json = False,
    device: DeviceName = "auto",
    annotations: AnnotationFolder = None,
) -> None:
    """Predict, with each concept's contribution. --json prints one line for each image."""
    loaded = open_model(model, device, annotations)
    results = list(loaded.predict_each(images))
    for image, result in zip(images, results, strict=True):
        if isinstance(result, ConceptLensError):
            fail(f"{image}: {result}")
        if as_json:
            record = result.body() if isinstance(result, ConceptLensError) else result.model_dump()
            print(json.dumps({"file": str(image), **record}))
        elif not isinstance(result, ConceptLensError):
            _show(str(image), loaded, result)
            for warning in result.warnings:
                note(f"warning: {image}: {warning.message}")
    if any(isinstance(result, ConceptLensError) for result in results):
        raise typer.Exit(1)


@contextmanager
def _reading(image: Path) -> Iterator[None]:
    """Says which file an error is about."""
    if not image.exists():
        raise NotFound(f"There is no file {image}.")
    try:
        yield
    except (NotAnImage, UnreadableImage) as error:
        raise type(error)(f"{image}: {error}") from error


def _deliver(
    result: "Traversal | EvidenceMap | Intervention", image: Path, out: Path | None, as_json: bool
) -> None:
    if out:
        if out.exists() and out.samefile(image):
            raise InvalidRequest(f"{out} is the input image. Choose another --out.")
        result.save(out)
        note(f"Wrote {out}")
    if as_json:
        print(result.model_dump_json())
        return
    for warning in result.warnings:
        note(f"warning: {warning.message}")


@app.command()
def traverse(
    image: ImageFile,
    model: ModelName,
    out: Picture = None,
    concept: Annotated[
        str | None, Option(help="One concept (c0), style latent (s0) or 'style'. Default: all.")
    ] = None,
    steps: Annotated[int, Option(help="Frames in each sweep.")] = DEFAULT_STEPS,
    span: Annotated[
        Span, Option(help="The training images' range, or this image's own uncertainty.")
    ] = "population",
    view: Annotated[
        View | None,
        Option(help="Draw on the image, show the decoder's own picture, or map what changed."),
    ] = None,
    size: Annotated[int | None, Option(help="The longer side of each frame, in pixels.")] = None,
    caption: Caption = True,
    as_json: Json = False,
    device: DeviceName = "auto",
    annotations: AnnotationFolder = None,
) -> None:
    """Draw the image with each concept swept: a .png sheet or a .gif animation."""
    from ..explain import traversal

    need_output(out, as_json)
    loaded = open_model(model, device, annotations)
    with _reading(image):
        result = traversal.traverse(loaded, image, concept, steps, span, view, size, caption)
    _deliver(result, image, out, as_json)


@app.command()
def locate(
    image: ImageFile,
    model: ModelName,
    out: Picture = None,
    concept: Annotated[str | None, Option(help="Map this concept's activation.")] = None,
    label: Annotated[str | None, Option(help="Map this label's logit. Default: the top.")] = None,
    size: Size = DEFAULT_SIDE,
    caption: Caption = True,
    as_json: Json = False,
    device: DeviceName = "auto",
    annotations: AnnotationFolder = None,
) -> None:
    """Draw where in the image the evidence lies."""
    from ..explain import evidence

    need_output(out, as_json)
    loaded = open_model(model, device, annotations)
    with _reading(image):
        result = evidence.locate(loaded, image, concept, label, size, caption)
    _deliver(result, image, out, as_json)


def _show_what_if(model: "Model", result: "Intervention") -> None:
    for change in [*result.changes, *(result.propagated or ())]:
        old, new = (e if isinstance(e, str) else f"{e:.3g}" for e in (change.before, change.after))
        how = "" if change in result.changes else " (moved by the model)"
        say(f"{change.id}: {old or 'none'} -> {new}{how}")
    _show("Predicted", model, result)
    if score := result.picture_score:
        say(f"The drawn picture, scored anew: {', '.join(score.predicted) or 'nothing'}")


@app.command()
def intervene(
    image: ImageFile,
    model: ModelName,
    values: Annotated[list[str], Option("--set", help="Such as c0:1.5,c3:-2 or Shape:oval.")],
    propagate: Annotated[
        bool, Option("--propagate", help="Let related supervised concepts follow.")
    ] = False,
    out: Picture = None,
    size: Size = DEFAULT_SIDE,
    caption: Caption = True,
    as_json: Json = False,
    device: DeviceName = "auto",
    annotations: AnnotationFolder = None,
) -> None:
    """Predict and draw with some concepts set."""
    from ..explain import whatif
    from ..explain.settings import parse_values

    loaded = open_model(model, device, annotations)
    with _reading(image):
        result = whatif.intervene(
            loaded, image, parse_values(loaded, values), size, caption, propagate
        )
    if not as_json:
        _show_what_if(loaded, result)
    _deliver(result, image, out, as_json)


@app.command()
def counterfactual(
    image: ImageFile,
    model: ModelName,
    label: Annotated[str, Option(help="The label to reach.")],
    present: Annotated[bool, Option("--present/--absent", help="Give it, or remove it.")] = True,
    margin: Annotated[float, Option(help="In logits, beyond the decision.")] = DEFAULT_MARGIN,
    out: Picture = None,
    size: Size = DEFAULT_SIDE,
    caption: Caption = True,
    as_json: Json = False,
    device: DeviceName = "auto",
    annotations: AnnotationFolder = None,
) -> None:
    """Find and draw the least change of concepts that gives a label."""
    from ..explain import whatif

    loaded = open_model(model, device, annotations)
    with _reading(image):
        result = whatif.counterfactual(loaded, image, label, present, size, caption, margin)
    if not as_json:
        _show_what_if(loaded, result)
    _deliver(result, image, out, as_json)


@app.command()
def group(
    folder: Annotated[Path, Argument(help="A folder of images, searched in depth.")],
    model: ModelName,
    out: Picture = None,
    concept: Annotated[str | None, Option(help="One concept. Default: each in turn.")] = None,
    as_json: Json = False,
    device: DeviceName = "auto",
    annotations: AnnotationFolder = None,
) -> None:
    """Sort images by slot, beside each slot's prototype. --json lists them all."""
    from ..explain.grouping import group
    from ..labels.paths import files_below

    need_output(out, as_json)
    if not folder.is_dir():
        raise NotFound(f"There is no folder {folder}.")
    loaded = open_model(model, device, annotations)
    with Bars() as bars:
        result = group(loaded, list(files_below(folder)), concept, bars.task("Sorting"))
    if result.skipped:
        note(
            f"Unreadable files are left out ({len(result.skipped)}), such as {min(result.skipped)}"
        )
    if out:
        result.save(out)
        note(f"Wrote {out}")
    if as_json:
        print(json.dumps(result.model_dump()))
