"""Freezes a release: makes a file of each stored format, and records the public interface.

Run it once, with the release's own code, and never edit what it writes:

    PYTHONPATH=tests:benchmarks python tests/releases/freeze.py tests/releases/COMMIT
"""

import contextlib
import json
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import numpy as np
import recording

import conceptlens
from dicoms import dicom
from helpers import COLOURS, command, disc, marks, serving, write_discs, write_marks

STORED = Path("/tmp/conceptlens-release")
"""Stored files name the place where they were made, so it is the same for everyone."""

CONFIGS = {
    "discs": """
steps = 150
batch_size = 32
augment = {flips = "all", shortcuts = ["background"]}
clap = {width = 8, concepts = 6, styles = 4, label_weight = 2000}
editor = {width = 8, batch_size = 16, steps_ratio = 0.8, learning_rate = 0.005}
intended_use = {modality = ["XC"], ages = [18, 90]}
""",
    "marks": """
steps = 150
batch_size = 32
split.val = 0.25
clap = {width = 8, concepts = 4, styles = 4, label_weight = 2000, sparsity = 10}
editor.steps_ratio = 0
""",
    "shapes": "steps = 250\nicsn = {width = 8, encoding = 16, continuous = 1}\n",
    "clap": """
steps = 8
batch_size = 8
augment = {flips = "all", shortcuts = ["background"], zoom = 0.1, rotate = 10, noise = 0.02}
clap = {width = 4, concepts = 3, styles = 2, measured = ["ground"], switch_off_below = 0}
editor = {width = 4, batch_size = 4, second_opinion = 0.1}
icsn.width = 32  # another kind's setting, which is ignored
""",
    "icsn": "steps = 8\nbatch_size = 8\nicsn = {width = 4, encoding = 8, slots = {shape = 5}}\n",
}


def run(line):
    return command(*line.split(), cwd=STORED)


def kill_when(line, condition):
    process = subprocess.Popen([sys.executable, "-m", "conceptlens", *line.split()], cwd=STORED)
    while not condition():
        assert process.poll() is None
        time.sleep(0.002)
    process.kill()
    process.wait()


def write_data():
    for folder in ("data/discs", "data/archive", "probes", "configs", "scratch/discs"):
        (STORED / folder).mkdir(parents=True)
    for name, text in CONFIGS.items():
        (STORED / f"configs/{name}.toml").write_text(text)
    write_discs(STORED / "scratch/discs")
    (STORED / "scratch/marks").mkdir()
    write_marks(STORED / "scratch/marks")
    run("data ecr --out scratch/shapes --pairs 600 --singles 200")
    run("data ecr --out data/shapes --pairs 40 --singles 8 --seed 1")
    run("data ecr --out data/spots --pairs 20 --singles 1 --seed 2 --variant spot")
    rows = ["file,label,ground"]
    for number in range(36):
        colour = list(COLOURS)[number % 3]
        image = disc(colour, number)
        image.save(STORED / f"data/discs/{number}.png")
        label = colour if number < 30 else ""
        rows.append(f"discs/{number}.png,{label},{np.asarray(image)[:4].mean():.1f}")
    (STORED / "data/discs.csv").write_text("\n".join(rows))
    for number in range(400):
        (STORED / f"data/archive/{number:03}.dcm").write_bytes(
            dicom(marks(number % 2, number // 2 % 2, number % 4), PatientID=f"P{number}")
        )
    (STORED / "data/archive/000.dcm").write_text("not an image")
    disc("red", 1).save(STORED / "probes/disc.png")
    marks(1, 0, 1).save(STORED / "probes/mark.png")
    shutil.copy(STORED / "data/shapes/images/00000.png", STORED / "probes/shape.png")


def make_bundles():
    for kind, name in (("clap", "discs"), ("clap", "marks"), ("icsn", "shapes")):
        run(f"train {kind} scratch/{name} --config configs/{name}.toml --out scratch/{name}-run")
        run(f"export scratch/{name}-run --out bundles/{name}")
    run(f"{recording.TRAININGS['clap']} --out runs/finished")
    run("export runs/finished --out bundles/measuring")
    last = conceptlens.load(STORED / "bundles/discs").info().concepts[-1].id
    run(f"name {last} tint --model bundles/discs --model-labelled --note checked")
    run("name c1 hue --model bundles/measuring")
    slot = used_slots(0)[0]
    run(f"name c0 first --slot {slot} --model bundles/shapes --model-labelled")


def used_slots(concept):
    slots = conceptlens.load(STORED / "bundles/shapes").info().concepts[concept].slots
    return [each.slot for each in slots if each.share]


def write_feedback():
    images = [f"images/0000{number}.png" for number in range(4)]
    pairs = "../data/spots/pairs.csv"
    rules = {
        ("clap", "measuring"): [{"rule": "retire", "concept": "c2"}],
        ("icsn", "shapes"): [
            {"rule": "merge", "concept": "c0", "slots": used_slots(0)[:2]},
            {"rule": "forbid", "concept": "c1", "slot": used_slots(1)[0]},
            {"rule": "assign", "concept": "c1", "slot": used_slots(1)[1], "images": images[:2]},
            {"rule": "new_value", "concept": "c2", "name": "medium", "images": images[2:]},
            {"rule": "new_concept", "name": "spot", "slots": 3, "pairs": pairs},
        ],
    }
    (STORED / "feedback").mkdir()
    for (kind, model), listed in rules.items():
        version = conceptlens.load(STORED / "bundles" / model).version
        feedback = {"format": 1, "model": version, "rules": listed}
        (STORED / f"feedback/{kind}.json").write_text(json.dumps(feedback, indent=1))


def record_scoring():
    """Leaves an unfinished job, and gives the table that a whole one writes."""
    run(recording.SCORING.replace("jobs/", "scratch/"))
    run(recording.SCORING)
    (STORED / "jobs/r.csv").unlink()
    # The job is too quick to be killed midway, so its later rows are made pending again.
    with contextlib.closing(sqlite3.connect(STORED / "jobs/r.csv.job/job.sqlite")) as db, db:
        db.execute("DELETE FROM tables")
        db.execute(
            "UPDATE files SET status = NULL, tags = '[]', code = x'', familiar = NULL,"
            " warnings = '' WHERE name > ?",
            [b"200"],
        )
    shutil.copy(STORED / "scratch/r.csv", STORED / "jobs/expected.csv")


def record_interface():
    models = [name if name in recording.SHIPPED else f"bundles/{name}" for name in recording.SERVED]
    with serving(*models, cwd=STORED) as server:
        answers = {name: recording.route_answers(server, STORED, name) for name in recording.SERVED}
        interface = {
            "routes": recording.route_options(server),
            "metrics": recording.metric_labels(server),
            "commands": recording.command_flags(),
            "python": recording.python_interface(),
        }
    return answers, interface


def pack(archive):
    def anonymous(member):
        if any(part in member.name for part in ("scratch", "tensorboard", "sheets", ".partial")):
            return None
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(archive, "w:xz") as content:
        content.add(STORED, ".", filter=anonymous)


def write_json(path, records):
    """A line for each entry of each record, so that a failure can be looked up."""
    blocks = []
    for name, record in records.items():
        lines = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in record.items()]
        blocks.append(f" {json.dumps(name)}: {{\n" + ",\n".join(lines) + "\n }")
    path.write_text("{\n" + ",\n".join(blocks) + "\n}\n")


def main(out):
    out.mkdir()
    write_data()
    make_bundles()
    write_feedback()
    trainings = {
        name: recording.train(name, STORED, f"scratch/{name}")[1] for name in recording.TRAININGS
    }
    for name in recording.UNFINISHED:
        checkpoint = STORED / f"runs/{name}/model/last.safetensors"
        kill_when(f"{recording.TRAININGS[name]} --out runs/{name}", checkpoint.exists)
    record_scoring()
    answers, interface = record_interface()
    write_json(out / "trainings.json", trainings)
    write_json(out / "answers.json", answers)
    write_json(out / "interface.json", interface)
    pack(out / "stored.tar.xz")
    shutil.rmtree(STORED)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
