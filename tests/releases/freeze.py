"""Keeps one tiny file of each stored format, as a release writes it.

Run this once for a release, with that release's code, and never edit what it writes:

    PYTHONPATH=RELEASE/service:RELEASE/training:tests:benchmarks \
        python tests/releases/freeze.py tests/releases/COMMIT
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
from PIL import Image

import conceptlens
from conceptlens.cli import app
from dicoms import dicom
from helpers import COLOURS, MODELS, command, disc, eventually, marks, serving, total, unpack
from load import free_port
from releases.commands import PROBES, SCORING, TRAININGS
from releases.names import command_flags, public_names
from signs import leaf, write_backbone, write_signs

STORED = Path("/tmp/conceptlens-release")
"""Stored files name the place where they were made, so it is the same for everyone."""

CONFIGS = {
    "clap": """
steps = 8
batch_size = 8
augment = {flips = "all", shortcuts = ["background"], zoom = 0.1, rotate = 10, noise = 0.02}
clap = {width = 4, concepts = 3, styles = 2, measured = ["ground"], switch_off_below = 0}
editor = {width = 4, batch_size = 4, second_opinion = 0.1}
icsn.width = 32  # another kind's setting, which is ignored
""",
    "icsn": "steps = 120\nbatch_size = 16\nicsn = {width = 4, encoding = 8, slots = {shape = 5}}\n",
    "parts": """
steps = 30
image_size = 32
mixed_precision = false
backbone = {name = "backbone", layers = [1, 2]}
parts = {prototypes = 8, embedding = 8, concepts = 4}
pictures.painter_steps = 0
""",
}

# Random weights can't be compressed, so most weights of a large layer start at zero and stay
# there. The files are otherwise the release's own.
COMPRESSIBLE = """
import torch
from conceptlens.cli import main

def mask(weight):
    kept = torch.arange(weight.numel()) % (37 if weight.numel() > 2000 else 1) == 0
    return kept.view(weight.shape)

def keep_sparse(module, name, weight):
    if weight is not None and weight.requires_grad:
        weight.register_hook(lambda gradient: gradient * mask(gradient))

@torch.no_grad()
def fill(weight, *arguments, fill=torch.nn.init.kaiming_uniform_, **options):
    scale = mask(weight).float().mean() ** -0.5
    return fill(weight, *arguments, **options).mul_(mask(weight) * scale)

torch.nn.modules.module.register_module_parameter_registration_hook(keep_sparse)
torch.nn.init.kaiming_uniform_ = fill
main()
"""


def program(line):
    is_large = line.startswith(("train clap", "train icsn", "revise bundles/shapes"))
    return [sys.executable, *(("-c", COMPRESSIBLE) if is_large else ("-m", "conceptlens"))]


def run(line):
    return command(*line.split(), program=program(line), cwd=STORED)


def leave_unfinished(name):
    """Kills that training as soon as it has a checkpoint."""
    line = f"{TRAININGS[name]} --out runs/{name}"
    process = subprocess.Popen([*program(line), *line.split()], cwd=STORED)
    while not (STORED / f"runs/{name}/model/last.safetensors").exists():
        assert process.poll() is None
        time.sleep(0.002)
    process.kill()
    process.wait()


def write_feedback(name, model, rules):
    feedback = {"format": 1, "model": conceptlens.load(STORED / model).version, "rules": rules}
    (STORED / f"feedback/{name}.json").write_text(json.dumps(feedback, indent=1))


def without_noise(image):
    return image.quantize(3).convert(image.mode)


def freeze_clap():
    rows = ["file,label,ground"]
    for number in range(36):
        colour = list(COLOURS)[number % 3]
        image = without_noise(disc(colour, number))
        image.save(STORED / f"data/discs/{number}.png")
        label = colour if number < 30 else ""
        rows.append(f"discs/{number}.png,{label},{np.asarray(image)[:4].mean():.1f}")
    (STORED / "data/discs.csv").write_text("\n".join(rows))
    disc("red", 1).save(STORED / PROBES["measuring"])
    run(f"{TRAININGS['clap']} --out runs/finished")
    run("export runs/finished --out bundles/measuring")
    run("name c1 hue --model bundles/measuring --model-labelled --note checked")
    write_feedback("clap", "bundles/measuring", [{"rule": "retire", "concept": "c2"}])
    leave_unfinished("clap")


def freeze_icsn():
    run("data ecr --out data/shapes --pairs 40 --singles 8 --seed 1")
    run("data ecr --out data/spots --pairs 20 --singles 1 --seed 2 --variant spot")
    shutil.copy(STORED / "data/shapes/images/00000.png", STORED / PROBES["shapes"])
    run(f"{TRAININGS['icsn']} --out scratch/shapes")
    run("export scratch/shapes --out bundles/shapes")
    concepts = conceptlens.load(STORED / "bundles/shapes").info().concepts
    used = [[slot.slot for slot in concept.slots if slot.share] for concept in concepts]
    run(f"name c0 first --slot {used[0][0]} --model bundles/shapes")
    images = [f"images/0000{number}.png" for number in range(4)]
    rules = [
        {"rule": "merge", "concept": "c0", "slots": used[0][:2]},
        {"rule": "forbid", "concept": "c1", "slot": used[1][0]},
        {"rule": "assign", "concept": "c1", "slot": used[1][1], "images": images[:2]},
        {"rule": "new_value", "concept": "c2", "name": "medium", "images": images[2:]},
        {"rule": "new_concept", "name": "spot", "slots": 3, "pairs": "../data/spots/pairs.csv"},
    ]
    write_feedback("icsn", "bundles/shapes", rules)
    leave_unfinished("icsn-revised")


def freeze_parts():
    for file in write_signs(STORED / "data/signs", each=12).glob("*/*.png"):
        Image.open(file).resize((32, 32)).save(file)
    write_backbone(STORED / "backbone")
    leaf(["rust"], 1)[0].save(STORED / PROBES["signs"])
    run(f"{TRAININGS['parts']} --out runs/signs")
    run("export runs/signs --out bundles/signs")
    last = conceptlens.load(STORED / "bundles/signs").info().concepts[-1].id
    write_feedback("parts", "bundles/signs", [{"rule": "retire", "concept": last}])
    leave_unfinished("parts")
    leave_unfinished("parts-revised")


def freeze_scoring_job():
    """Leaves a job of which half is done, beside the table that a whole one writes."""
    for number in range(8):
        content = dicom(without_noise(disc(list(COLOURS)[number % 3], number)), PatientID="P")
        (STORED / f"data/archive/{number}.dcm").write_bytes(content)
    (STORED / "data/archive/0.dcm").write_text("not an image")
    run(SCORING)
    (STORED / "jobs/r.csv").rename(STORED / "jobs/expected.csv")
    # The job is too quick to be killed midway, so its later rows are made pending again.
    with contextlib.closing(sqlite3.connect(STORED / "jobs/r.csv.job/job.sqlite")) as db, db:
        db.execute("DELETE FROM tables")
        db.execute(
            "UPDATE files SET status = NULL, tags = '[]', code = x'', familiar = NULL,"
            " warnings = '' WHERE name > ?",
            [b"4"],
        )


def freeze_case_store():
    """Leaves a store with something in each stage, for the tests' model `marks`.

    Study 1 was reported, study 2 waits in the outbox, study 3 waits for its report, study 4 failed,
    study 5 is still in the inbox, and study 6 was stored by `score`. Two cases have verdicts.
    """
    from hospital_parts import listening, scan, send

    model, store = unpack(MODELS, STORED / "scratch/models") / "marks", STORED / "store"
    (STORED / "scratch/in").mkdir()
    (STORED / "scratch/in/6.dcm").write_bytes(scan(6, dark=1))
    run(f"score scratch/in --model {model} --out scratch/r.csv --cases store --keep-days 36500")
    with listening(model, store, "--dicom-out", STORED / "sent", "--settle", 2) as node:
        list(send(node.port, [scan(1), scan(1, 1, bright=0)]))
        eventually(lambda: total(node, "results_total", outcome="sent") == 2)
    away = ("--dicom-out", f"dicom://PACS@127.0.0.1:{free_port()}")
    with listening(model, store, *away, "--settle", 0) as node:
        list(send(node.port, [scan(2)]))
        eventually(lambda: total(node, "outbox") == 2)
    with listening(model, store, *away, "--settle", 600) as node:
        list(send(node.port, [scan(3), scan(4, NumberOfFrames=2)]))
        eventually(lambda: total(node, "files_total") == 2 and not total(node, "backlog"))
    (store / f"inbox/{time.time_ns():020}-00000000.dcm").write_bytes(scan(5, image=marks(1, 1, 5)))
    with serving(model, "--cases", store) as server:
        for id, labels in ((1, {"bright": True, "dark": True}), (2, {"bright": False}), (2, {})):
            verdict = {"labels": labels, "note": f"about case {id}"}
            server.put(f"/cases/{id}/verdict", json=verdict).raise_for_status()
        return [server.get(f"/cases/{id}").json() for id in range(1, 6)]


def pack(archive):
    def anonymous(member):
        unwanted = ("scratch", "tensorboard", ".partial", "features", "sheets", "concepts.png")
        if any(part in member.name for part in unwanted):
            return None
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(archive, "w:xz", preset=9) as content:
        content.add(STORED, ".", filter=anonymous)


def main(out):
    for folder in ("data/discs", "data/archive", "probes", "configs", "feedback", "scratch"):
        (STORED / folder).mkdir(parents=True)
    for name, text in CONFIGS.items():
        (STORED / f"configs/{name}.toml").write_text(text)
    freeze_clap()
    freeze_icsn()
    freeze_scoring_job()
    recorded = {}
    if "conceptlens listen" in command_flags(app):  # the first release had neither of these
        freeze_parts()
        recorded["cases"] = freeze_case_store()
    for bundle in (STORED / "bundles").iterdir():
        prediction = conceptlens.load(bundle).predict(STORED / PROBES[bundle.name])
        recorded[bundle.name] = {label.name: label.probability for label in prediction.labels}
    with serving(STORED / "bundles/measuring") as server:
        recorded["names"] = sorted(public_names(server))
    (STORED / "recorded.json").write_text(json.dumps(recorded, indent=1))
    out.mkdir()
    pack(out / "stored.tar.xz")
    shutil.rmtree(STORED)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
