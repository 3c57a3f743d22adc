"""`conceptlens revise`: a model and feedback become a new run."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from conceptlens.bundle.manifest import Parent
from conceptlens.bundle.names import Annotations
from conceptlens.choices import Device
from conceptlens.util.files import write_atomically
from conceptlens.util.progress import Reporter

from .core.feedback import Feedback
from .core.feedback_files import FeedbackFiles
from .core.heads import Comparison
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


def revise(
    parent: ParentModel,
    feedback: Feedback,
    files: FeedbackFiles,
    data: Path,
    out: Path,
    flags: dict[str, Any],
    device: Device,
    reporter: Reporter,
) -> Comparison:
    """Gives figures from before and after. The concepts keep their ids and names."""
    manifest = parent.manifest
    torch_device = choose_device(device)
    revision = METHODS[manifest.kind].revision_type(feedback, manifest)
    config = read_config(manifest.kind, None, flags, parent.settings() | {"steps": revision.steps})
    training_data, config = revision.prepare(parent.read(data, config), config, files)
    identity = training_data.identity + feedback.model_dump_json().encode()
    training_data = replace(training_data, identity=identity)

    wanted = new_run(out, manifest.kind, training_data, config, parent)
    lineage = Parent(
        name=parent.name,
        version=manifest.version(),
        feedback=_with_names(revision.summary, parent.names),
    )
    inherited = {"concept_space": manifest.concept_space, "parent": lineage}
    wanted = replace(wanted, record=wanted.record.model_copy(update=inherited))
    with running(wanted, training_data, parent, reporter) as (run, cache):
        write_atomically(out / "feedback.json", feedback.model_dump_json(indent=1))
        names = parent.names.concepts | revision.new_names(run)
        parent.names.model_copy(update={"concepts": names}).write(out)
        if manifest.labels and revision.refits_the_parent:
            reporter.note("The figures before and after are each for a head refitted to this data.")
        return revision.carry_out(run, cache, torch_device, reporter)
