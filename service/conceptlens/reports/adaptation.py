"""What `adapt` found, for its command and for the card."""

from ..bundle.manifest import Manifest
from ..util.text import Table, counted
from .tables import figure


def adaptation_blocks(manifest: Manifest) -> list[str | Table]:
    adaptation, after, parent = (
        manifest.metrics.adaptation,
        manifest.metrics.scores,
        manifest.lineage.parent,
    )
    if not (adaptation and after and parent):
        return []
    before = adaptation.before
    name, field = ("Top-1 accuracy", "accuracy_if_always_answered")
    if manifest.task == "multilabel":
        name, field = "Mean AUROC", "mean_auroc"
    cells = [figure(getattr(e, field), getattr(e, f"{field}_interval")) for e in (before, after)]
    unlabelled = f" and {adaptation.unlabelled:,} without a label" * bool(adaptation.unlabelled)
    how = f" They were {adaptation.differences} than its own." * bool(adaptation.differences)
    blocks: list[str | Table] = [
        f"{parent.name} was adapted with {counted(after.images, 'labelled image')}{unlabelled}. It"
        f" had found {before.unfamiliar:.0%} of the labelled ones unfamiliar.{how}",
        [["", "Before", "After"], [name, *cells]],
        "Each image was judged by a fit that didn't know its label. The intervals are 95%. The"
        " figures hold for this mix of labels, if the model always answers.",
    ]
    if unchecked := [each.name for each in after.labels if not each.positives]:
        blocks.append(f"Unchecked at this laboratory, for lack of images: {', '.join(unchecked)}.")
    if adaptation.unreadable:
        blocks.append(
            "These concepts can't be read in this laboratory's images: "
            f"{', '.join(adaptation.unreadable)}. They are marked unreliable,"
            " and count only once a person sets them."
        )
    return blocks
