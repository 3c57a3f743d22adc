"""The adapter for `transformers`: its backbone classes, and ViT, CLIP and SigLIP."""

import json
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from conceptlens.errors import InvalidData

from .library import Description
from .sources import WEIGHTS, Source, first_line

_PREPROCESSOR = "preprocessor_config.json"
_MOST_STAGES = 5  # a network with more blocks than this is a transformer of equal ones
_TOKEN_MODELS = {
    "vit": "ViTModel",
    "clip_vision_model": "CLIPVisionModel",
    "siglip_vision_model": "SiglipVisionModel",
}
"""The types that have no backbone class. Their tokens are laid out as a map here."""
_UNUSED_WEIGHTS = ("norms.", "pooler.")
"""A class may add these layers, which the file of a classifier doesn't have."""


def _quiet_transformers() -> None:
    from transformers import logging

    logging.set_verbosity_error()  # it reports a classifier's head as unexpected weights
    logging.disable_progress_bar()


def _network_class(config: Any) -> Any:
    """Not AutoBackbone, which asks the hub even about a folder."""
    import transformers

    if config.model_type in _TOKEN_MODELS:
        return getattr(transformers, _TOKEN_MODELS[config.model_type])
    if config.model_type == "bit":
        raise ValueError("BiT can't be cut in transformers. Take timm/resnetv2_50x1_bit instead.")
    if type(config) not in transformers.MODEL_FOR_BACKBONE_MAPPING:
        raise ValueError(f"transformers has no backbone of the type {config.model_type}.")
    return transformers.MODEL_FOR_BACKBONE_MAPPING[type(config)]


def _gives_tokens(network: Any) -> bool:
    return network.config.model_type in _TOKEN_MODELS


class Transformers:
    def takes(self, config: dict[str, Any]) -> bool:
        return True

    def fetch(self, source: Source) -> tuple[nn.Module, Description]:
        from transformers import AutoConfig

        def unusable(error: Exception) -> InvalidData:
            return InvalidData(f"{source.name} can't be used as a backbone: {first_line(error)}")

        _quiet_transformers()
        local: dict[str, Any] = {"local_files_only": True}
        try:
            config = AutoConfig.from_pretrained(source.folder, trust_remote_code=False, **local)
            config = getattr(config, "vision_config", config)
            network_class = _network_class(config)
        except Exception as error:  # transformers raises many kinds on a model that it doesn't know
            raise unusable(error) from error
        preprocessor = source.settings(_PREPROCESSOR)
        source.file(WEIGHTS)
        try:
            if config.model_type not in _TOKEN_MODELS:
                config.out_indices = list(range(1, len(config.stage_names)))  # it is cut later
            network, report = network_class.from_pretrained(
                str(source.folder),
                config=config,
                use_safetensors=True,
                output_loading_info=True,
                **local,
            )
            mean, deviation = preprocessor["image_mean"], preprocessor["image_std"]
        except Exception as error:
            raise unusable(error) from error
        missing = [
            key for key in report["missing_keys"] if not any(map(key.count, _UNUSED_WEIGHTS))
        ]
        if missing:
            raise InvalidData(
                f"The weights of {source.name} lack {min(missing)}, so it isn't pretrained."
            )
        architecture = json.loads(network.config.to_json_string(use_diff=False))
        architecture.pop("_name_or_path", None)
        return network.float(), Description(
            name=source.name, architecture=architecture, mean=mean, deviation=deviation
        )

    def build(self, description: Description) -> nn.Module:
        from transformers import AutoConfig

        _quiet_transformers()
        settings = dict(description.architecture)
        config = AutoConfig.for_model(settings.pop("model_type"), **settings)
        return _network_class(config)(config).float()

    def block_count(self, network: Any) -> int:
        if _gives_tokens(network):
            return network.config.num_hidden_layers
        return len(network.stage_names) - 1  # the first is the stem

    def usual_layers(self, network: Any) -> Sequence[int]:
        count = self.block_count(network)
        if count > _MOST_STAGES or _gives_tokens(network):
            return [max(1, count // 2)]
        return range(1, max(2, count))

    def cut(self, network: Any, layers: Sequence[int]) -> list[nn.Module]:
        lists = (each for each in network.modules() if isinstance(each, nn.ModuleList))
        blocks = next((each for each in lists if len(each) == self.block_count(network)), None)
        if blocks is None:
            kind = network.config.model_type
            raise InvalidData(f"A backbone of the type {kind} has no list of blocks to cut.")
        network.out_indices = list(layers)
        del blocks[layers[-1] :]
        return list(blocks)

    def maps(self, network: Any, images: Tensor) -> list[Tensor]:
        if not _gives_tokens(network):
            return list(network(images).feature_maps)
        output = network(images, output_hidden_states=True, interpolate_pos_encoding=True)
        side = images.shape[2] // network.config.patch_size
        patches = (output.hidden_states[layer][:, -(side**2) :] for layer in network.out_indices)
        return [each.unflatten(1, (side, side)).permute(0, 3, 1, 2) for each in patches]
