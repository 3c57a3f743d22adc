"""`conceptlens revise`: a model and feedback become a new run."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from conceptlens.bundle.annotations import Annotation, key
from conceptlens.choices import Device
from conceptlens.feedback import Feedback, NewValue, plan
from conceptlens.files import write_atomically
from conceptlens.progress import Reporter

from .config import read_config
from .feedback_data import with_new_concepts, with_taught_images
from .heads import Comparison
from .methods import METHODS
from .parents import ParentModel
from .starting import choose_device, new_record, running

_STEPS = 200


def revise(
    parent: ParentModel,
    feedback: Feedback,
    folders: Sequence[Path],
    data: Path,
    out: Path,
    flags: dict[str, Any],
    device: Device,
    reporter: Reporter,
) -> Comparison:
    """`folders` are the feedback's own, then others in which to look for the files it names."""
    manifest, chosen = parent.bundle.manifest, choose_device(device)
    rules, method = plan(feedback, manifest), METHODS[manifest.kind]
    config = read_config(None, flags, parent.settings(_STEPS))
    source = parent.read(data, config)
    places = [*folders, data if data.is_dir() else data.parent]
    source = with_taught_images(source, rules, places, manifest.preprocessing)
    source = with_new_concepts(source, rules, places)
    source = replace(source, identity=source.identity + feedback.model_dump_json().encode())

    slots = {each.source: len(each.slots) for each in manifest.concepts if each.slots}
    if slots := slots | {each.name: each.slots for each in rules.new_concepts}:
        config = config.model_copy(update={"icsn": config.icsn.model_copy(update={"slots": slots})})
    record = new_record(manifest.kind, source, config, parent)
    assert record.parent
    lineage = record.parent.model_copy(update={"feedback": tuple(rules.summary)})
    record = record.model_copy(update={"concept_space": manifest.concept_space, "parent": lineage})

    names = dict(parent.names.concepts)
    for (index, slot), rule in rules.taught:
        if isinstance(rule, NewValue) and rule.name:
            names[key(manifest.concepts[index].id, slot)] = Annotation(name=rule.name)
    with running(out, record, source, parent, reporter) as (run, cache):
        write_atomically(out / "feedback.json", feedback.model_dump_json(indent=1))
        parent.names.model_copy(update={"concepts": names}).write(out)
        if manifest.labels:
            reporter.note("The figures before and after are each for a head refitted to this data.")
        return method.revise(run, cache, rules, chosen, reporter)
