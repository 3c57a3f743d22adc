"""Whether a model's reasons are true, as tables for the card, the terminal and the report."""

from collections.abc import Sequence

import numpy as np

from ..bundle.measures import ConceptAgreement, Corrections
from ..util.text import Table
from .tables import figure

_F1_LEGEND = (
    "Each concept is compared with what people said of the same images. A concept that is only its"
    " label under another name would score as in the columns 'from the label'. The AUROC within a"
    " label shows that the model sees the thing itself: 0.5 is chance."
)
_TOO_FEW = (
    "A dash means that too few images of one label differ in that concept. With few images, train"
    " with --folds 5, which measures on all of them."
)
_CORRECTIONS_LEGEND = (
    "That is the labels' accuracy on {:,} described images, if the model always answered, after a"
    " person has set so many concepts to their true values."
)


def _name(each: ConceptAgreement) -> str:
    return each.id if each.reliable else f"{each.id} (unreliable)"


def _categorical(entries: Sequence[ConceptAgreement]) -> Table:
    rows = [["Concept", "Images", "Macro F1", "F1 from the label", "AUROC"]]
    rows[0] += ["AUROC from the label", "AUROC within a label"]
    names = ("macro_f1", "macro_f1_from_label", "auroc", "auroc_from_label", "auroc_within_label")
    for each in entries:
        cells = [figure(getattr(each, e), getattr(each, f"{e}_interval", None)) for e in names]
        rows.append([_name(each), f"{each.images:,}", *cells])
    known = [[x for e in entries if (x := getattr(e, name)) is not None] for name in names]
    return [*rows, ["Mean", "", *(figure(float(np.mean(e)) if e else None) for e in known)]]


def agreement_blocks(
    entries: Sequence[ConceptAgreement], corrections: Corrections | None
) -> list[Table | str]:
    """Return tables, and the plain paragraphs that explain them."""
    blocks: list[Table | str] = []
    if categorical := [each for each in entries if each.macro_f1 is not None]:
        blocks += [_categorical(categorical), _F1_LEGEND]
        if all(each.auroc_within_label is None for each in categorical):
            blocks.append(_TOO_FEW)
    if numeric := [each for each in entries if each.macro_f1 is None]:
        rows = [["Concept", "Images", "Mean absolute error", "The same from the label"]]
        for each in numeric:
            own = figure(each.mean_absolute_error, each.mean_absolute_error_interval)
            rows.append(
                [_name(each), f"{each.images:,}", own, figure(each.mean_absolute_error_from_label)]
            )
        blocks.append(rows)
    if corrections:
        ways = {
            "In the order of check_first": corrections.check_first,
            "In a random order": corrections.at_random,
        }
        if corrections.propagated != corrections.check_first:
            ways["In the order of check_first, with propagate"] = corrections.propagated
        rows = [[name, *map(figure, curve)] for name, curve in ways.items()]
        header = ["Concepts corrected", "0", "1", "2", "3", "All"]
        blocks += [[header, *rows], _CORRECTIONS_LEGEND.format(corrections.images)]
    return blocks
