"""Revises a parts model: concepts are retired, merged, or taught from boxes."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from conceptlens.bundle.manifest import Manifest
from conceptlens.concepts import Concepts
from conceptlens.concepts.names import Annotation
from conceptlens.errors import InvalidData
from conceptlens.images import open_image
from conceptlens.labels import Dataset
from conceptlens.labels.boxes import as_seen
from conceptlens.util.progress import Reporter

from ...core import processes
from ...core.feedback import Feedback, MergeConcepts, NewPart, Retire, Rule
from ...core.feedback_files import FeedbackFiles
from ...core.heads import Comparison, compare_heads
from ...core.loop import train_stage
from ...core.method import Revision
from ...core.run import Run
from ...data.cache import Cache, MethodArrays, TrainingData
from ...data.splitting import as_added
from .boxes import cells_in_box
from .config import PartsTraining
from .features import Views
from .model import Parts
from .pasting import MOST_PASTED, with_pasted_views
from .revision_stage import BoxAnnotations, RevisionStage
from .showing import show_concepts
from .stage import Examples, activations_of
from .training import TrainingContext, untuned_backbone


def _number(concept: str) -> int:
    return int(concept.removeprefix("c"))


class PartsRevision(Revision[PartsTraining]):
    steps = 300
    refits_the_parent = False

    def __init__(self, feedback: Feedback, manifest: Manifest) -> None:
        if Concepts(manifest.concepts).vocabulary:
            raise InvalidData(
                "A model with supervised concepts takes no feedback rules. Correct the descriptions"
                " in its table, or add a case store's, and train again."
            )
        self.retired: list[str] = []
        self.merged: list[MergeConcepts] = []
        self.taught: list[NewPart] = []
        self._mentioned: set[str] = set()
        super().__init__(feedback, manifest)

    def add(self, rule: Rule) -> str:
        if isinstance(rule, NewPart):
            self.taught.append(rule)
            return f"learn the concept {rule.name} from {len(rule.boxes)} boxes"
        if isinstance(rule, MergeConcepts):
            self._mention(rule.concepts)
            self.merged.append(rule)
            return f"merge {', '.join(rule.concepts[1:])} into {rule.concepts[0]}"
        if isinstance(rule, Retire):
            self._mention([rule.concept])
            self.retired.append(rule.concept)
            if len(self.retired) == len(self.manifest.concepts):
                raise InvalidData("no concept would be left.")
            return f"retire {rule.concept}"
        raise self.refusal()

    def _mention(self, concepts: Sequence[str]) -> None:
        for concept in concepts:
            self.index_of(concept)
            if concept in self._mentioned:
                raise InvalidData(f"{concept} is already retired or merged by this feedback.")
            self._mentioned.add(concept)

    def prepare(
        self, data: TrainingData, config: PartsTraining, files: FeedbackFiles
    ) -> tuple[TrainingData, PartsTraining]:
        """The cache gets `boxes`, each an annotation's number, an image's row and four edges."""
        boxes = [
            (annotation, box) for annotation, rule in enumerate(self.taught) for box in rule.boxes
        ]
        names = [box.image for _, box in boxes]
        found = files.find_images(names, data.dataset.files, self.manifest.preprocessing)
        paths: list[Path] = list(dict.fromkeys(found.values()))
        regions = {path: open_image(path).framed(self.manifest.preprocessing)[1] for path in paths}

        def arrays(readable: Dataset) -> MethodArrays:
            row_of = {os.path.abspath(path): row for row, path in enumerate(readable.files)}
            table = [
                (
                    annotation,
                    row_of[os.path.abspath(found[box.image])],
                    *as_seen(box.box, regions[found[box.image]]),
                )
                for annotation, box in boxes
            ]
            return {**data.arrays(readable), "boxes": np.array(table, np.float64).reshape(-1, 6)}

        images = Dataset.unlabelled(paths, [""] * len(paths), [""] * len(paths))
        dataset = data.dataset.joined(as_added(images))
        return replace(data, dataset=dataset, arrays=arrays, taught_files=paths), config

    def new_names(self, run: Run[PartsTraining]) -> dict[str, Annotation]:
        first = len(run.inherited()["codebook.retired"])
        return {
            f"c{first + annotation}": Annotation(name=rule.name, model_labelled=rule.model_labelled)
            for annotation, rule in enumerate(self.taught)
        }

    def carry_out(
        self, run: Run[PartsTraining], cache: Cache, device: torch.device, reporter: Reporter
    ) -> Comparison:
        context = TrainingContext.open(run, cache, untuned_backbone(run, device), reporter)
        parent = Parts.from_stored(run.inherited()).to(device)
        patches = context.embedded(parent, spare=MOST_PASTED)
        rows = cache.labelled("train")
        first_new = len(parent.codebook.retired)
        annotations = {
            first_new + number: _annotation(cache, number, context.backbone.grid)
            for number in range(len(self.taught))
        }
        model = _with_new_prototypes(parent, patches, list(annotations.values())).to(device)
        kept_links = self._apply_rules(model, list(annotations))
        if self.retired:
            patches = with_pasted_views(context, model, patches, rows)
        examples = Examples(patches, rows, context.shortcuts, context.plain)
        stage = RevisionStage(run, model, cache, examples, kept_links, annotations, device)
        train_stage(stage, run, reporter)
        if processes.is_leader():
            show_concepts(run, cache, model, patches, reporter)
        return self._compare(run, cache, patches, parent, model, annotations)

    @torch.no_grad()
    def _apply_rules(self, model: Parts, taught: list[int]) -> Tensor:
        """Changes the model as the rules say, and gives the parent's links that are left."""
        codebook, head = model.codebook, model.head
        for rule in self.merged:
            kept, *others = map(_number, rule.concepts)
            for other in others:
                codebook.membership[:, kept] += codebook.membership[:, other]
                codebook.membership[:, other] = 0
                for by_label in (head.links, head.allowed):
                    by_label[:, kept] = torch.maximum(by_label[:, kept], by_label[:, other])
                head.allowed[:, other] = 0
        retired = list(map(_number, self.retired))
        bereft = head.allowed[:, retired].sum(1) > 0
        codebook.retired[retired] = 1
        head.allowed[:, retired] = 0
        kept_links = head.allowed.clone()

        # A label that has lost a concept may take up a prototype that decided nothing so far.
        in_use = (head.allowed.amax(0) + codebook.retired) > 0
        idle = (codebook.membership.diagonal() > 0) & ~in_use
        opened = bereft[:, None] & idle
        opened[:, taught] = True
        head.allowed[opened] = 1
        head.links[opened] = 0.02
        head.lift[opened] = 0
        return kept_links

    @torch.no_grad()
    def _compare(
        self,
        run: Run[PartsTraining],
        cache: Cache,
        patches: Views,
        parent: Parts,
        model: Parts,
        annotations: dict[int, BoxAnnotations],
    ) -> Comparison:
        val = cache.labelled("val")
        before = activations_of(parent, patches, val)
        after = activations_of(model, patches, val)
        figures: Comparison = [("Concepts", len(parent.concepts()), len(model.concepts()))]
        untouched = [each for each in parent.concepts() if f"c{each}" not in self._mentioned]
        if untouched:
            cosines = F.cosine_similarity(before[:, untouched], after[:, untouched], dim=0)
            figures.append(("Other concepts' likeness to before", None, cosines.mean().item()))
        for concept, annotation in annotations.items():
            presence = model.codebook(patches.of(annotation.rows).to(after.device)).presence.cpu()
            found = presence[..., concept][annotation.inside > 0] > 0.5
            figures.append((f"c{concept}: boxed cells found", None, found.float().mean().item()))
        logits = [parent.head(before).cpu().numpy(), model.head(after).cpu().numpy()]
        return figures + compare_heads(logits[0], logits[1], cache.targets[val], run.record.task)


def _annotation(cache: Cache, number: int, grid: int) -> BoxAnnotations:
    boxes = cache.arrays["boxes"]
    boxes = boxes[boxes[:, 0] == number]
    rows, image_of = np.unique(boxes[:, 1].astype(np.intp), return_inverse=True)
    inside = np.zeros((len(rows), grid, grid), bool)
    for image, edges in zip(image_of, boxes[:, 2:], strict=True):
        inside[image] |= cells_in_box(edges, grid)
    return BoxAnnotations(rows, torch.tensor(inside).float())


@torch.no_grad()
def _with_new_prototypes(parent: Parts, patches: Views, annotations: list[BoxAnnotations]) -> Parts:
    """A copy with a prototype for each annotation: the mean of the patches in its boxes."""
    stored = {name: each.cpu() for name, each in parent.state_dict().items()}
    added = len(annotations)
    means = [
        parent.codebook.adapt(patches.of(each.rows)[each.inside > 0].to(parent.head.links.device))
        .mean(0)
        .cpu()
        for each in annotations
    ]
    stored["codebook.prototypes"] = torch.vstack([stored["codebook.prototypes"], *means])
    stored["codebook.membership"] = torch.block_diag(
        stored["codebook.membership"], torch.eye(added)
    )
    for name in ("codebook.retired", "head.links", "head.allowed", "head.lift"):
        stored[name] = F.pad(stored[name], (0, added))
    return Parts.from_stored(stored)
