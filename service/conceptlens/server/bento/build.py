"""Builds a Bento that holds the chosen bundles, from a checkout or from an installed package."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from ...bundle.folder import CARD
from ...errors import ConceptLensError, InvalidRequest
from ..catalogue import load_models
from ..settings import Settings

_PACKAGE = Path(__file__).resolve().parents[2]
_RECIPE = ("bentofile.yaml", "README.md", "LICENSE", "NOTICE")


def _pinned(recipe: Path, cuda: bool) -> str:
    """What serving needs, in the tested versions. With `cuda`, NVIDIA's libraries too."""
    lines = (recipe / "constraints.txt").read_text().splitlines()
    tested = dict(line.lower().replace("_", "-").split("==") for line in lines if "==" in line)
    tested.setdefault("onnxruntime", tested["onnxruntime-gpu"])

    def pin(found: re.Match[str]) -> str:
        name = found[1]
        extras = "[cuda,cudnn]" if cuda and name == "onnxruntime-gpu" else ""
        return f"{name}{extras}=={tested[name]}"

    return re.sub(r"(?m)^([a-z][\w-]*)>=[^;\n]+", pin, (recipe / "requirements.txt").read_text())


def build_bento(settings: Settings, cuda: bool = False) -> str:
    """Lays the files out as in a checkout, runs `bentoml build` there, and gives the tag."""
    loaded = load_models(settings)
    models = {model.id.name: model for model in loaded}
    if len(models) < len(loaded):
        raise InvalidRequest("A Bento holds one version of each name. Rename one's folder.")
    recipe = _PACKAGE / "recipe" if (_PACKAGE / "recipe").is_dir() else _PACKAGE.parents[1]
    with tempfile.TemporaryDirectory(prefix="conceptlens-") as temporary:
        project = Path(temporary)
        unwanted = shutil.ignore_patterns("exported", "recipe", "__pycache__")
        shutil.copytree(_PACKAGE, project / "service/conceptlens", ignore=unwanted)
        for name in _RECIPE:
            shutil.copyfile(recipe / name, project / name)
        for name, model in models.items():
            folder = project / "exported" / name
            replace(model.bundle, splits=None).write(folder)
            model.names.read().write(folder)
            if model.folder and (model.folder / CARD).is_file():
                shutil.copyfile(model.folder / CARD, folder / CARD)
        (project / "requirements.txt").write_text(_pinned(recipe, cuda))
        done = subprocess.run(
            [sys.executable, "-m", "bentoml", "build", "--output", "tag"],
            cwd=project,
            env=os.environ | {"BENTOML_DO_NOT_TRACK": "true"},
            capture_output=True,
            text=True,
        )
    if done.returncode:
        cause = (done.stderr or done.stdout).strip().rpartition("\n")[2]
        raise ConceptLensError(f"bentoml build failed: {cause}")
    return done.stdout.rpartition("__tag__:")[2].strip()
