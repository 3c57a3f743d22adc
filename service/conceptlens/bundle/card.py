"""The model card, written from the manifest."""

import re

from . import tables
from .annotations import Annotations
from .graphs import Head
from .manifest import Manifest
from .store import Bundle
from .tables import figure, label_text

NOT_A_DEVICE = "Research software, not a medical device. Don't use it to diagnose or treat anyone."


def _plain(text: str) -> str:
    """Users' text stays text in Markdown."""
    return re.sub(r"([\\`*\[\]<>|&]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(text.split()))


def _table(rows: tables.Table) -> str:
    lines = ["| " + " | ".join(map(_plain, row)) + " |" for row in rows]
    return "\n".join([lines[0], "|" + "---|" * len(rows[0]), *lines[1:]])


def _use(manifest: Manifest) -> list[str]:
    use, recipe, parent = manifest.intended_use, manifest.preprocessing, manifest.parent
    colours = "grey" if recipe.channels == 1 else "colour"
    rows = [
        ["Property", "Value"],
        ["Version", manifest.version()],
        ["Model", f"{manifest.kind}, {len(manifest.concepts)} concepts"],
        ["Task", f"{manifest.task}, {len(manifest.labels)} labels" * bool(manifest.labels)],
        ["Made from", f"{parent.name} {parent.version}" if parent else ""],
        ["Feedback", "; ".join(parent.feedback) if parent else ""],
        ["Input", f"the whole image, resized to {recipe.size} x {recipe.size} px, {colours}"],
        ["Modality", ", ".join(use.modality)],
        ["Body part", ", ".join(use.body_part)],
        ["View", ", ".join(use.view)],
        ["Ages", f"{use.ages[0]:g} to {use.ages[1]:g} years" if use.ages else ""],
    ]
    return [_table([row for row in rows if row[1]])]


def _performance(manifest: Manifest) -> list[str]:
    metrics = manifest.metrics
    if metrics.scores is None:
        return []
    prevalence = ", ".join(f"{_plain(each.name)} {each.prevalence:.1%}" for each in manifest.labels)
    seen = metrics.split.endswith(("val", "calibration"))
    return [
        "## Performance",
        f"Measured through this bundle's ONNX graphs on the {metrics.split} images."
        + " The model was calibrated on those, so these figures flatter it." * seen
        + f" {tables.INTERVALS}",
        _table(tables.summary(metrics.scores, manifest.task)),
        _table(tables.by_label(metrics.scores, manifest.task)),
        f"Probabilities were calibrated on {metrics.calibration_images:,} images, and assume their"
        f" prevalence: {prevalence}. Where yours differs, run `conceptlens calibrate`."
        + " A label without positives or negatives there keeps its earlier calibration."
        * (bool(metrics.calibrated_from) and manifest.task == "multilabel"),
        "\n".join(
            f"- {_plain(each.name)} is unreliable: {each.unreliable}."
            for each in manifest.labels
            if each.unreliable
        ),
        f"This bundle was calibrated from version {metrics.calibrated_from}. The figures below were"
        " measured on that version and its own data." * bool(metrics.calibrated_from),
    ]


def _concepts(bundle: Bundle, names: Annotations) -> list[str]:
    manifest = bundle.manifest
    weights = Head.from_onnx(bundle.files["head.onnx"]).weights
    quality = {each.id: each for each in manifest.metrics.concepts}
    labels = [label_text(each.name, not each.unreliable) for each in manifest.labels]
    rows = [["Concept", "Name", "Most for", "Most against", "Visible", "Followed", "Correlation"]]
    for concept, column in zip(manifest.concepts, weights.T, strict=True):
        annotation, measured = names.of(concept.id), quality.get(concept.id)
        rows.append(
            [
                concept.id,
                annotation.marked() or concept.source or "-",
                f"{labels[column.argmax()]} {column.max():+.2f}" if column.max() > 0 else "-",
                f"{labels[column.argmin()]} {column.min():+.2f}" if column.min() < 0 else "-",
                f"{measured.visible_change:.0f}" if measured else "-",
                f"{measured.followed:.2f}" if measured else "-",
                f"{measured.correlation:.2f}" if measured else "-",
            ]
        )
    return [
        "## Concepts",
        _table(rows),
        "Weights are logits for one standard deviation. *Visible* is the difference between the two"
        " ends of a traversal, in grey levels of 255, over the most changed tenth of the pixels."
        " *Followed* is the share of that sweep which the encoder finds again in the pictures."
        " *Correlation* is the largest with another concept, within labels.",
        *(
            f"{each.id} estimates a measured column. Its mean absolute error is {each.error:.3g}."
            for each in manifest.metrics.concepts
            if each.error is not None
        ),
    ]


def _slots(bundle: Bundle, names: Annotations) -> list[str]:
    quality = {each.id: each for each in bundle.manifest.metrics.slots}
    rows = [["Concept", "Name", "Used slots (share of training images)", "Spare", "Pairs right"]]
    for concept in bundle.manifest.concepts:
        slots, measured = list(enumerate(concept.slots)), quality.get(concept.id)
        rows.append(
            [
                concept.id,
                names.of(concept.id).marked() or concept.source or "-",
                "; ".join(
                    f"{number} {names.of(concept.id, number).marked()} ({slot.share:.1%})"
                    for number, slot in slots
                    if slot.used
                ),
                ", ".join(str(n) for n, slot in slots if not slot.used and not slot.forbidden),
                f"{measured.right:.1%} of {measured.pairs:,}" if measured else "-",
            ]
        )
    return [
        "## Concepts",
        _table(rows),
        f"*Pairs right* is the share of the {bundle.manifest.metrics.split} pairs whose two images"
        " get the same slot exactly if they share the concept.",
    ]


def _faithfulness(manifest: Manifest) -> list[str]:
    test = manifest.metrics.swap_test
    if test is None:
        return []
    judged = "No independent classifier has judged them."
    if test.judge is not None:
        judged = (
            f"A separately trained classifier (top-1 {figure(test.judge_accuracy)}) does so in"
            f" {test.judge:.1%}."
        )
    return [
        "## Do the pictures show what the model uses?",
        f"Each of {test.pairs:,} images was redrawn with the concepts of an image that has another"
        " most probable label. Given the picture, the model itself names that label in"
        f" {test.own_encoder:.1%} of the cases. {judged}",
    ]


def _shortcuts(manifest: Manifest) -> list[str]:
    if not manifest.metrics.shortcuts:
        return []
    measure = "Top-1" if manifest.task == "exclusive" else "Mean AUROC"
    rows = [["Region", "Decisions changed", f"{measure} before", f"{measure} after"]] + [
        [each.region, f"{each.changed:.1%}", figure(each.score_before), figure(each.score_after)]
        for each in manifest.metrics.shortcuts
    ]
    return [
        "## Shortcuts",
        "A region that shouldn't matter was taken from an image with other labels.",
        _table(rows),
    ]


def _limits(manifest: Manifest) -> list[str]:
    limits = [
        *manifest.about.limits,
        f"Detail that is lost at {manifest.preprocessing.size} px can't be seen by the model.",
        "Pictures are synthetic. They show what the model has learned, not what causes a label.",
        "`familiar: true` doesn't mean that the answer is right.",
    ]
    if len(manifest.labels) <= 3 and not manifest.has_slots:
        limits.append(
            "Three labels or fewer separate concepts poorly: one concept may mix several things."
        )
    return ["## Limits", "\n".join(f"- {limit}" for limit in limits)]


def render_card(bundle: Bundle, names: Annotations) -> str:
    manifest, about = bundle.manifest, bundle.manifest.about
    blocks = [
        f"# {about.title}",
        f"**{NOT_A_DEVICE}**",
        about.description,
        *_use(manifest),
        *_performance(manifest),
        *(_slots if manifest.has_slots else _concepts)(bundle, names),
        *_faithfulness(manifest),
        *_shortcuts(manifest),
        *_limits(manifest),
        "## Data",
        about.credit or "No credit for the training data was given.",
    ]
    return "\n\n".join(block.strip() for block in blocks if block) + "\n"
