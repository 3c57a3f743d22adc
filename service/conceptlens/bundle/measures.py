"""The measured figures that a bundle carries, and that `evaluate` returns."""

from ..util.schema import Strict

Interval = tuple[float, float]
"""95%, by whole groups where those are known. A figure is None where the data can't give it."""

OUT_OF_FOLD = "out-of-fold"
"""In the place of a split's name, where the figures come from `train --folds`."""


class LabelScores(Strict):
    name: str
    positives: int
    negatives: int
    auroc: float | None
    auroc_interval: Interval | None
    sensitivity: float | None
    sensitivity_interval: Interval | None
    specificity: float | None
    specificity_interval: Interval | None
    ppv: float | None = None
    """The positive predictive value: the share of the model's calls that are right."""
    ppv_interval: Interval | None = None
    npv: float | None = None
    npv_interval: Interval | None = None
    accuracy: float | None
    constant_accuracy: float | None
    """Of always giving the commoner answer."""
    threshold: float | None
    reliable: bool
    reported: bool = True


class Scores(Strict):
    images: int
    groups: int
    accuracy: float | None
    """Top-1 for exclusive classes; the mean over the labels for multi-label.

    Like every figure about decisions, it is of what serving reports. No answer is no right answer.
    """
    accuracy_interval: Interval | None
    accuracy_if_always_answered: float | None = None
    """The same, if the model neither declined an image nor called a label uncertain."""
    accuracy_if_always_answered_interval: Interval | None = None
    constant_accuracy: float | None
    """Of always giving the commonest answer."""
    mean_auroc: float | None
    mean_auroc_interval: Interval | None
    too_rare: tuple[str, ...] = ()
    """The labels that every mean leaves out, because too few images have them or lack them."""
    calibration_error: float | None
    """In 15 bins of equal mass: of the top label, or for multi-label the mean over the labels."""
    calibration_error_interval: Interval | None = None
    unfamiliar: float
    """The share of the images that were flagged."""
    unfamiliar_interval: Interval | None = None
    not_assessed: float | None = None
    """The share that got no answer, being unfamiliar or outside the intended use."""
    not_assessed_interval: Interval | None = None
    findings_per_image: float | None = None
    findings_per_image_interval: Interval | None = None
    findings_right: float | None = None
    findings_right_interval: Interval | None = None
    normals_flagged: float | None = None
    """Of the images without any label, or of a class like `normal`: those that get a finding."""
    normals_flagged_interval: Interval | None = None
    any_finding_auroc: float | None = None
    any_finding_auroc_interval: Interval | None = None
    labels: tuple[LabelScores, ...]


class Shortcut(Strict):
    """What happens when a region is taken from an image with other labels."""

    region: str
    changed: float
    """The share of the decisions that change."""
    score_before: float | None
    score_after: float | None
    """Top-1 for exclusive classes; mean AUROC for multi-label."""


class LabChange(Strict):
    """How the model does when images are changed in a way in which laboratories differ."""

    name: str
    images: int
    score: float | None
    """Top-1 if it always answered, for exclusive classes; mean AUROC for multi-label."""
    unfamiliar: float


class ConceptQuality(Strict):
    id: str
    visible_change: float
    """Grey levels between the two ends of its traversal, over the most changed tenth of pixels."""
    followed: float
    """The share of the requested change that the encoder finds in those pictures."""
    correlation: float
    """The largest absolute correlation with another concept, within labels."""
    error: float | None = None
    """For a measured concept: the mean absolute error of its value, in the table's units."""


class SlotQuality(Strict):
    id: str
    pairs: int
    right: float
    """The share of them that get the same slot exactly if they share the concept."""


class PartQuality(Strict):
    id: str
    images: int
    """Those on which it was measured: the ones that have most of the concept."""
    lost_with_own: float
    """The share of the activation that goes when the concept's own cells are covered."""
    lost_with_others: float
    """The same, when as many other cells are."""


class PaintingQuality(Strict):
    """What the encoder finds in a part's pictures, after they are saved as JPEG files."""

    id: str
    left: float | None
    """The share of the activation that is left when it was set to zero."""
    added: float | None
    """The share that is found of what was added to images without the concept."""


class SampleQuality(Strict):
    label: str
    novelty: float
    """The distance to the nearest training image, where a validation image's is typically 1."""


class SwapTest(Strict):
    pairs: int
    own_encoder: float
    judge: float | None = None
    judge_accuracy: float | None = None


class ValueAgreement(Strict):
    value: str
    images: int
    """Those that people gave this value."""
    auroc: float | None


class ConceptAgreement(Strict):
    """How a supervised concept agrees with people. A numeric one has only the absolute errors."""

    id: str
    reliable: bool
    images: int
    accuracy: float | None = None
    macro_f1: float | None = None
    macro_f1_interval: Interval | None = None
    auroc: float | None = None
    """The mean over the values that aren't too rare to judge, each against the others."""
    auroc_interval: Interval | None = None
    macro_f1_from_label: float | None = None
    auroc_from_label: float | None = None
    """What a concept would score that knew each image's true label, and nothing else."""
    auroc_within_label: float | None = None
    """Among the images of one label, averaged over the labels and the values that vary in them."""
    auroc_within_label_interval: Interval | None = None
    mean_absolute_error: float | None = None
    mean_absolute_error_interval: Interval | None = None
    mean_absolute_error_from_label: float | None = None
    values: tuple[ValueAgreement, ...] = ()


class Corrections(Strict):
    """The labels' accuracy after people's values are put in for 0, 1, 2, 3 and all concepts."""

    images: int
    check_first: tuple[float, ...]
    at_random: tuple[float, ...]
    propagated: tuple[float, ...]
    """In the order of `check_first`, with `propagate`."""


class Alternative(Strict):
    """How well the labels are decided from the same backbone in one way."""

    name: str
    accuracy: float | None
    mean_auroc: float | None


class Adaptation(Strict):
    """What `adapt` found. The figures after it are the bundle's own `scores`."""

    before: Scores
    """Of the parent, on the same images."""
    unlabelled: int
    differences: str
    """How the images differ from the parent's own, such as "bluer and less sharp"."""
    unreadable: tuple[str, ...]
    """The concepts that were marked unreliable at this laboratory."""


class Measures(Strict):
    split: str = ""
    """The images on which these were measured."""
    scores: Scores | None = None
    calibration_images: int = 0
    out_of_fold_images: int = 0
    """Those among them that are training images, each predicted by a model trained without it."""
    calibrated_from: str | None = None
    """The version that `calibrate` started from. The figures below were measured on that one."""
    adaptation: Adaptation | None = None
    concepts: tuple[ConceptQuality, ...] = ()
    slots: tuple[SlotQuality, ...] = ()
    parts: tuple[PartQuality, ...] = ()
    paintings: tuple[PaintingQuality, ...] = ()
    samples: tuple[SampleQuality, ...] = ()
    swap_test: SwapTest | None = None
    shortcuts: tuple[Shortcut, ...] = ()
    lab_changes: tuple[LabChange, ...] = ()
    concept_agreement: tuple[ConceptAgreement, ...] = ()
    corrections: Corrections | None = None
    alternatives: tuple[Alternative, ...] = ()
    discovered_share: float | None = None
    """Of the contributions to the leading labels, in size: what discovered concepts give."""
