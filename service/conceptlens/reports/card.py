"""The model card, written from the manifest."""

import re

from ..bundle.folder import EXAMPLES
from ..bundle.manifest import Manifest
from ..bundle.measures import OUT_OF_FOLD
from ..bundle.store import Bundle
from ..concepts.names import Annotations
from ..util.text import NOT_A_DEVICE, Table
from . import tables
from .adaptation import adaptation_blocks
from .agreement import agreement_blocks
from .concept_tables import ConceptTables
from .tables import figure


def _plain(text: str) -> str:
    """Users' text stays text in Markdown."""
    return re.sub(r"([\\`*\[\]<>|&]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(text.split()))


def _table(rows: Table) -> str:
    lines = ["| " + " | ".join(map(_plain, row)) + " |" for row in rows]
    return "\n".join([lines[0], "|" + "---|" * len(rows[0]), *lines[1:]])


def _use(manifest: Manifest) -> list[str]:
    use = manifest.intended_use
    parent = manifest.lineage.parent
    rows = [
        ["Property", "Value"],
        ["Version", manifest.version()],
        ["Model", f"{manifest.kind}, {len(manifest.concepts)} concepts"],
        ["Task", f"{manifest.task}, {len(manifest.labels)} labels" if manifest.labels else ""],
        ["Backbone", manifest.backbone or ""],
        ["Made from", f"{parent.name} {parent.version}" if parent else ""],
        ["Feedback", "; ".join(parent.feedback) if parent else ""],
        ["Input", manifest.preprocessing.in_words()],
        ["Modality", ", ".join(use.modality)],
        ["Body part", ", ".join(use.body_part)],
        ["View", ", ".join(use.view)],
        ["Ages", f"{use.ages[0]:g} to {use.ages[1]:g} years" if use.ages else ""],
    ]
    return [_table([row for row in rows if row[1]])]


def _adaptation(manifest: Manifest) -> list[str]:
    blocks = [_plain(e) if isinstance(e, str) else _table(e) for e in adaptation_blocks(manifest)]
    return ["## Adapted to another laboratory", *blocks] if blocks else []


def _performance(manifest: Manifest) -> list[str]:
    metrics = manifest.metrics
    if metrics.scores is None:
        return []
    method = f"Measured through this bundle's ONNX graphs on the {metrics.split} images."
    if metrics.split == OUT_OF_FOLD:
        method = (
            "This bundle learned from all images. So these figures are pooled from models that were"
            " trained in the same way on folds of whole groups, each on the images that it left"
            " out. Familiarity isn't part of them."
        )
    if metrics.adaptation:
        method = "These are the figures of the images that it was adapted with, as above."
    if metrics.split.endswith(("val", "calibration")):
        method += " The model was calibrated on those, so these figures flatter it."
    return [
        "## Performance",
        f"{method} PPV and NPV are the shares of the model's yes and of its no that are right, at"
        " these images' prevalence.",
        "\n".join(f"- {_plain(each)}" for each in tables.remarks(metrics.scores)),
        _table(tables.summary(metrics.scores, manifest.task)),
        _table(tables.by_label(metrics.scores, manifest.task)),
        *_calibration(manifest),
    ]


def _calibration(manifest: Manifest) -> list[str]:
    metrics = manifest.metrics
    prevalence = ", ".join(f"{_plain(each.name)} {each.prevalence:.1%}" for each in manifest.labels)
    calibration = (
        f"Probabilities were calibrated on {metrics.calibration_images:,} images, and assume their"
        f" prevalence: {prevalence}. Where yours differs, run `conceptlens calibrate`."
    )
    if not metrics.calibration_images:
        calibration = (
            f"Probabilities assume this prevalence: {prevalence}. With 50 labelled images or more,"
            " `conceptlens calibrate` fits them to yours."
        )
    if metrics.out_of_fold_images and metrics.split != OUT_OF_FOLD:
        calibration += (
            f" The validation images were too few, so {metrics.out_of_fold_images:,} of those are"
            " training images, each predicted by a model that was trained without it."
        )
    if metrics.calibrated_from and manifest.task == "multilabel":
        calibration += (
            " A label without positives or negatives there keeps its earlier calibration."
        )
    remarks = [
        f"- {_plain(label.name)} is unreliable: {label.unreliable}."
        for label in manifest.labels
        if label.unreliable
    ]
    for label in manifest.labels:
        name = _plain(label.name)
        if not label.reported:
            remarks.append(f"- {name} is never reported.")
        elif label.uncertain_from is not None:
            remarks.append(
                f"- {name} is uncertain from {label.uncertain_from:.3f} to its threshold."
            )
        elif label.sure_from is not None:
            remarks.append(f"- {name} is uncertain below a probability of {label.sure_from:.3f}.")
    blocks = [calibration, "\n".join(remarks)]
    if metrics.calibrated_from:
        blocks.append(
            f"This bundle was calibrated from version {metrics.calibrated_from}. The figures below"
            " were measured on that version and its own data."
        )
    return blocks


def _concepts(tables: ConceptTables) -> list[str]:
    blocks = tables.blocks()
    return ["## Concepts", *(each if isinstance(each, str) else _table(each) for each in blocks)]


def with_current_names(card: str, bundle: Bundle, names: Annotations) -> str:
    """A stored card, with its section on the concepts written anew."""
    section = "\n\n".join(_concepts(ConceptTables(bundle.manifest, names))) + "\n\n"
    return re.sub(r"(?ms)^## Concepts\r?$.*?(?=^## |\Z)", lambda _: section, card, count=1)


def _truth(manifest: Manifest) -> list[str]:
    metrics = manifest.metrics
    blocks = agreement_blocks(metrics.concept_agreement, metrics.corrections)
    if metrics.alternatives:
        rows = [[e.name, figure(e.accuracy), figure(e.mean_auroc)] for e in metrics.alternatives]
        blocks.append([["The labels are decided from", "Accuracy", "Mean AUROC"], *rows])
        blocks.append(
            "That is what the vocabulary costs or gains, if each always answered. The black box is"
            " a linear classifier on the features that the concepts are read from."
        )
    if metrics.discovered_share is not None:
        blocks.append(f"Discovered concepts carry {metrics.discovered_share:.0%} of the decisions.")
    shown = [each if isinstance(each, str) else _table(each) for each in blocks]
    return ["## Are the reasons true?", *shown] if shown else []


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


def _other_labs(manifest: Manifest) -> list[str]:
    changes = manifest.metrics.lab_changes
    if not changes:
        return []
    measure = "Top-1 if it always answered" if manifest.task == "exclusive" else "Mean AUROC"
    rows = [[each.name, figure(each.score), f"{each.unfamiliar:.1%}"] for each in changes]
    return [
        "## At other laboratories",
        f"{changes[0].images:,} of the images were changed in each of the ways in which labs"
        " differ. These are simulations: a real laboratory differs in more, and in all at once.",
        _table([["Change", measure, "Unfamiliar"], *rows]),
    ]


def _limits(manifest: Manifest, concepts: ConceptTables) -> list[str]:
    limits = [
        *manifest.about.limits,
        f"Detail that is lost at {manifest.preprocessing.size} px can't be seen by the model.",
    ]
    if manifest.lineage.mode == "lab":
        limits.insert(0, "It is for this one laboratory. The limits below are its parent's too.")
    if "traverse" in manifest.capabilities:
        limits.append(
            "Pictures are synthetic. They show what the model has learned, not what causes a label."
        )
    if manifest.alterations:
        limits.append(
            f"Familiarity has a test for images that are: {', '.join(manifest.alterations)}."
        )
    if manifest.counterexamples:
        limits.append(
            f"Familiarity has a test that was fitted to {manifest.counterexamples:,} images which"
            " the model must decline."
        )
    if manifest.left_out_labels:
        names = _plain(", ".join(manifest.left_out_labels))
        limits.append(f"These classes had too few images to be learned: {names}.")
    limits.append("`familiar: true` doesn't mean that the answer is right.")
    limits += concepts.limits()
    return ["## Limits", "\n".join(f"- {limit}" for limit in limits)]


def render_card(bundle: Bundle, names: Annotations) -> str:
    """The card, in Markdown."""
    manifest = bundle.manifest
    about = manifest.about
    concepts = ConceptTables(manifest, names)
    blocks = [
        f"# {about.title}",
        f"**{NOT_A_DEVICE}**",
        about.description,
        *_use(manifest),
        *_adaptation(manifest),
        *_performance(manifest),
        *_concepts(concepts),
        *_truth(manifest),
        *_faithfulness(manifest),
        *_shortcuts(manifest),
        *_other_labs(manifest),
        *_limits(manifest, concepts),
        "## Data",
        about.credit or "No credit for the training data was given.",
    ]
    if bundle.examples:
        blocks.append(
            f"**This bundle holds patches of real training images,** in `{EXAMPLES}/`. Share it as"
            " you would share those images, or delete that folder first."
        )
    return "\n\n".join(block.strip() for block in blocks if block) + "\n"
