"""The adapter for the models of `timm`. Its blocks are the entries of a model's `feature_info`."""

from collections.abc import Sequence
from typing import Any

from safetensors.torch import load_file
from torch import Tensor, nn

from conceptlens.errors import InvalidData

from .library import Description
from .sources import CONFIG, WEIGHTS, Source, first_line

_USUAL_STRIDES = range(4, 17)


def _create(architecture: dict[str, Any]) -> Any:
    import timm

    name, arguments = architecture["name"], architecture["arguments"]
    # A name with a prefix, such as hf-hub:, would make timm go to the network.
    if not timm.is_model(name) or ":" in name:
        raise ValueError(f"timm {timm.__version__} has no architecture {name!r}.")
    if unsafe := [key for key in arguments if key.startswith(("pretrained", "checkpoint"))]:
        raise ValueError(f"its setting {unsafe[0]} would load other weights.")
    network = timm.create_model(name, pretrained=False, **arguments)
    if not all(hasattr(network, each) for each in ("feature_info", "prune_intermediate_layers")):
        raise ValueError(f"timm gives no feature maps of {name}.")
    if hasattr(getattr(network, "patch_embed", None), "strict_img_size") and hasattr(
        network, "dynamic_img_size"
    ):  # a transformer, which can resample its position embedding for another image size
        network = timm.create_model(name, pretrained=False, **arguments, dynamic_img_size=True)
    return network


def _expansion_after(network: Any, module: str) -> nn.Module:
    """Return the layers with which a MobileNet's next block widens that module's output.

    Such a network's blocks give narrow, linear maps. The wide map describes a patch far better, for
    one small convolution more. Other networks get no layer.
    """
    name, _, place = module.partition(".")
    if name == "blocks" and (later := network.blocks[int(place.partition(".")[0]) + 1 :]):
        block: Any = later[0][0] if isinstance(later[0], nn.Sequential) else None
        if hasattr(block, "conv_pw") and hasattr(block, "conv_pwl"):
            return nn.Sequential(block.conv_pw, block.bn1)
        if hasattr(block, "pw_exp"):
            return nn.Sequential(block.dw_start, block.pw_exp)
    return nn.Identity()


class Timm:
    def takes(self, config: dict[str, Any]) -> bool:
        return "architecture" in config

    def fetch(self, source: Source) -> tuple[nn.Module, Description]:
        config = source.settings(CONFIG)
        try:
            pretrained = config.get("pretrained_cfg", config)
            architecture = {
                "name": config["architecture"],
                "arguments": {**config.get("model_args", {}), "num_classes": 0},
            }
            description = Description(
                name=source.name,
                library="timm",
                architecture=architecture,
                mean=pretrained["mean"],
                deviation=pretrained["std"],
            )
            network = _create(architecture)
        except Exception as error:  # timm raises many kinds on a model that it doesn't know
            cause = first_line(error)
            raise InvalidData(f"{source.name} can't be used as a backbone: {cause}") from error
        weights = source.file(WEIGHTS)
        try:
            missing = network.load_state_dict(load_file(weights), strict=False).missing_keys
        except Exception as error:  # a damaged file, or weights of other shapes
            cause = first_line(error)
            raise InvalidData(f"The weights of {source.name} can't be used: {cause}") from error
        if missing:
            raise InvalidData(
                f"The weights of {source.name} lack {missing[0]}, so it isn't pretrained."
            )
        return network, description

    def build(self, description: Description) -> nn.Module:
        return _create(description.architecture)

    def block_count(self, network: Any) -> int:
        return len(network.feature_info)

    def usual_layers(self, network: Any) -> Sequence[int]:
        strides = [each["reduction"] for each in network.feature_info]
        if len(set(strides)) == 1:
            return [max(1, len(strides) // 2)]
        last_of_each = {stride: layer for layer, stride in enumerate(strides, 1)}
        return [layer for stride, layer in last_of_each.items() if stride in _USUAL_STRIDES]

    def cut(self, network: Any, layers: Sequence[int]) -> list[nn.Module]:
        ends = [each["module"] for each in network.feature_info][: layers[-1]]
        expansion = _expansion_after(network, ends[-1])
        network.chosen_indices = [layer - 1 for layer in layers]
        network.prune_intermediate_layers(network.chosen_indices, prune_norm=True, prune_head=True)
        # Each layer with weights belongs to the first block that ends at it or after it.
        blocks = [nn.ModuleList() for _ in ends]
        number, is_at_the_end = 0, False
        for name, module in network.named_modules():
            is_inside = f"{name}.".startswith(f"{ends[number]}.")
            if is_at_the_end and not is_inside and number + 1 < len(ends):
                number += 1
                is_inside = f"{name}.".startswith(f"{ends[number]}.")
            is_at_the_end = is_inside
            if name and next(module.parameters(recurse=False), None) is not None:
                blocks[number].append(module)
        network.expansion = expansion
        blocks[-1].append(expansion)
        return list(blocks)

    def maps(self, network: Any, images: Tensor) -> list[Tensor]:
        *lower, last = network.forward_intermediates(
            images, indices=network.chosen_indices, stop_early=True, intermediates_only=True
        )
        return [*lower, network.expansion(last)]
