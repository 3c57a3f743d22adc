"""`conceptlens revise`: a model and feedback become a new run."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from conceptlens.choices import Device
from conceptlens.concepts.names import Annotation, Annotations
from conceptlens.errors import InvalidRequest
from conceptlens.util.files import write_atomically
from conceptlens.util.progress import Reporter

from .core.feedback import Feedback
from .core.feedback_files import FeedbackFiles
from .core.heads import Comparison
from .core.run import Run
from .methods import METHODS, read_config
from .parents import ParentModel
from .starting import choose_device, new_run, running


def _with_names(summary: list[str], names: Annotations) -> tuple[str, ...]:
    """A retired concept is in no table of the new card, so its name must stand here."""
    lines = []
    for line in summary:
        name = names.of(line.removeprefix("retire ")).marked()
        lines.append(f"{line}: {name}" if name else line)
    return tuple(lines)


def _with_new_names(run: Run[Any], inherited: Annotations, new: dict[str, Annotation]) -> Run[Any]:
    """Save the run's names, and give each thing that it adds a tag that no other revision makes."""
    record = run.record
    tag = hashlib.sha256(f"{record.data} {record.content} {record.settings}".encode()).hexdigest()
    added = record.lineage.added | dict.fromkeys(new, tag[:8])
    lineage = record.lineage.model_copy(update={"added": added})
    run = replace(run, record=record.model_copy(update={"lineage": lineage}))
    run.write_record()
    names = inherited.for_model(added)
    given = {names.stored_key(key): each for key, each in new.items() if each.name}
    names.model_copy(update={"concepts": names.concepts | given}).write(run.folder)
    return run


def revise(
    parent: ParentModel,
    feedback: Feedback,
    files: FeedbackFiles,
    data: Path,
    out: Path,
    flags: dict[str, Any],
    device: Device,
    reporter: Reporter,
    boxes: Path | None = None,
    without_boxes: bool = False,
) -> Comparison:
    """Gives figures from before and after. The concepts keep their ids and names."""
    manifest = parent.manifest
    if manifest.lineage.used_boxes and not (boxes or without_boxes):
        raise InvalidRequest(
            f"{parent.name} learned from boxes, and would lose that. Give them with --boxes, or"
            " add --no-boxes."
        )
    torch_device = choose_device(device)
    revision = METHODS[manifest.kind].revision_type(feedback, manifest)
    config = read_config(manifest.kind, None, flags, parent.settings() | {"steps": revision.steps})
    training_data, config = revision.prepare(parent.read(data, config), config, files)
    identity = training_data.identity + feedback.model_dump_json().encode()
    training_data = replace(training_data, identity=identity)

    rules = _with_names(revision.summary, parent.names)
    wanted, training_data = new_run(
        out, manifest.kind, training_data, config, parent, reporter, rules, boxes
    )
    with running(wanted, training_data, parent, reporter) as (run, cache):
        write_atomically(out / "feedback.json", feedback.model_dump_json(indent=1))
        run = _with_new_names(run, parent.names, revision.new_names(run))
        if manifest.labels and revision.refits_the_parent:
            reporter.note("The figures before and after are each for a head refitted to this data.")
        return revision.carry_out(run, cache, torch_device, reporter)
