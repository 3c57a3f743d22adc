"""The adapter for the models of `transformers`, from the Hugging Face hub or from a folder."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from conceptlens.errors import InvalidData, NotFound

from .library import Description

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # read when the library loads

DEFAULT_BACKBONE = "microsoft/resnet-18"
_PINNED = {
    DEFAULT_BACKBONE: "65a5785d9156231087c481e0c7dd33a5ff6f7e3e",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
}
_CONFIG = "config.json"
_WEIGHTS = "model.safetensors"
_PREPROCESSOR = "preprocessor_config.json"


def _download(name: str) -> Path:
    """The folder of one commit: the one after `@`, or the one we tested, or else the latest."""
    from huggingface_hub import hf_hub_download

    repository, _, revision = name.partition("@")
    revision = revision or _PINNED.get(repository, "main")
    try:
        folder = Path(hf_hub_download(repository, _CONFIG, revision=revision)).parent
        for file in (_PREPROCESSOR, _WEIGHTS):
            hf_hub_download(repository, file, revision=folder.name)
    except Exception as error:  # the hub's and its HTTP client's errors share no base class
        cause = str(error).strip().partition("\n")[0][:200]
        raise NotFound(
            f"The backbone {name!r} is no folder, and can't be downloaded: {cause} Without the"
            f" internet, copy its {_CONFIG}, {_PREPROCESSOR} and {_WEIGHTS} into a folder, and give"
            " that as --backbone."
        ) from error
    return folder


def _quiet_transformers() -> None:
    from transformers import logging

    logging.set_verbosity_error()  # it reports a classifier's head as unexpected weights
    logging.disable_progress_bar()


def _fetch(name: str) -> tuple[nn.Module, Description]:
    """The whole pretrained network, from a folder or else from the hub."""
    if os.path.isdir(name):
        folder = Path(name).resolve()
        shown = folder.name
    else:
        folder = _download(name)
        shown = f"{name.partition('@')[0]}@{folder.name}"
    for needed in (_CONFIG, _PREPROCESSOR, "*.safetensors"):
        if not any(folder.glob(needed)):
            raise InvalidData(f"The backbone {name} has no {needed}. Pickled weights aren't read.")
    from transformers import MODEL_FOR_BACKBONE_MAPPING, AutoConfig

    _quiet_transformers()
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
        if type(config) not in MODEL_FOR_BACKBONE_MAPPING:
            raise ValueError(f"transformers has no backbone of the type {config.model_type}.")
        config.out_indices = list(range(1, len(config.stage_names)))  # it is cut later
        # Not through AutoBackbone, which asks the hub even about a folder.
        backbone_class: Any = MODEL_FOR_BACKBONE_MAPPING[type(config)]
        network, report = backbone_class.from_pretrained(
            str(folder),
            config=config,
            use_safetensors=True,
            local_files_only=True,
            output_loading_info=True,
        )
        preprocessor = json.loads((folder / _PREPROCESSOR).read_bytes())
        mean, deviation = preprocessor["image_mean"], preprocessor["image_std"]
    except Exception as error:  # transformers raises many kinds on a model that it doesn't know
        cause = str(error).strip().partition("\n")[0][:200]
        raise InvalidData(f"{name} can't be used as a backbone: {cause}") from error
    # A backbone may add a norm for each output, which a classifier's file doesn't have.
    if missing := sorted(key for key in report["missing_keys"] if "norms." not in key):
        raise InvalidData(f"The weights of {name} lack {missing[0]}, so it isn't pretrained.")
    architecture = json.loads(network.config.to_json_string(use_diff=False))
    architecture.pop("_name_or_path", None)
    return network.float(), Description(
        name=shown, architecture=architecture, mean=mean, deviation=deviation
    )


class Transformers:
    def takes(self, name: str) -> bool:
        return True

    def fetch(self, name: str) -> tuple[nn.Module, Description]:
        return _fetch(name)

    def build(self, description: Description) -> nn.Module:
        from transformers import AutoBackbone, AutoConfig

        _quiet_transformers()
        settings = dict(description.architecture)
        config = AutoConfig.for_model(settings.pop("model_type"), **settings)
        return AutoBackbone.from_config(config, trust_remote_code=False).float()

    def blocks(self, network: Any) -> nn.ModuleList | None:
        count = len(network.stage_names) - 1  # the first is the stem
        lists = (each for each in network.modules() if isinstance(each, nn.ModuleList))
        return next((each for each in lists if len(each) == count), None)

    def choose_outputs(self, network: Any, layers: Sequence[int]) -> None:
        network.out_indices = list(layers)

    def maps(self, network: Any, images: Tensor) -> list[Tensor]:
        return list(network(images).feature_maps)
