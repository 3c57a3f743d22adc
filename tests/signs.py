"""Generated leaves with signs on them, and tiny backbones, for tests of the parts model."""

import json

import numpy as np
from PIL import Image, ImageDraw

SIDE = 96
SIGNS = {"blight": (110, 60, 20), "mildew": (240, 240, 235), "rust": (240, 170, 20)}
MARKER = (200, 30, 220)
SETTINGS = """
steps = 100
image_size = 96
mixed_precision = false
[backbone]
layers = [1, 2]
[parts]
prototypes = 16
embedding = 32
concepts = 6
[pictures]
"""
CONFIG = f"{SETTINGS}painter_steps = 0\n"
WITH_PICTURES = f"""{SETTINGS}
painter_steps = 200
sketcher_steps = 250
width = 8
painter_width = 8
candidates = 8
learning_rate = 0.004
"""


def leaf(signs, seed, marker=False, radius=11):
    """A green field with a blotch of each sign, and each blotch's box as shares of the side.

    The marker is a square in the upper left corner. Blotches keep to the right half.
    """
    random = np.random.default_rng(seed)
    image = Image.new("RGB", (SIDE, SIDE), tuple((60, 140, 60) + random.integers(-12, 12, 3)))
    draw, boxes = ImageDraw.Draw(image), {}
    for sign, y in zip(signs, random.permutation([16, 48, 80]), strict=False):
        x = random.integers(56, 82)
        box = np.array([x - radius, y - radius, x + radius, y + radius])
        draw.ellipse(box.tolist(), SIGNS.get(sign, sign))
        boxes[sign] = (box / SIDE).tolist()
    if marker:
        draw.rectangle((4, 4, 28, 28), MARKER)
    noisy = np.asarray(image) + random.normal(0, 4, (SIDE, SIDE, 1))
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8)), boxes


def write_signs(folder, each=40, marked=None):
    """Class folders. Every image of the class `marked` has the marker."""
    for number, sign in enumerate(SIGNS):
        (folder / sign).mkdir(parents=True)
        for index in range(each):
            image, _ = leaf([sign], 1000 * number + index, marker=sign == marked)
            image.save(folder / sign / f"{index}.png")
    return folder


def write_backbone(folder, kind="resnet"):
    """A tiny network with random weights, saved as a Hugging Face model is."""
    import torch
    import transformers

    stages = {"hidden_sizes": [16, 32, 32, 32], "depths": [1, 1, 1, 1]}
    tokens = {"hidden_size": 32, "num_attention_heads": 2, "patch_size": 8, "image_size": 64}
    tokens |= {"num_hidden_layers": 2, "intermediate_size": 64}
    both = {"vision_config": tokens, "text_config": {**tokens, "vocab_size": 8}}
    config = {
        "vit": lambda: transformers.ViTConfig(**tokens),
        "siglip": lambda: transformers.SiglipConfig(**both),
        "clip": lambda: transformers.CLIPConfig(**both),
        "resnet": lambda: transformers.ResNetConfig(embedding_size=16, **stages),
        "convnext": lambda: transformers.ConvNextConfig(**stages),
        "dinov2": lambda: transformers.Dinov2Config(
            hidden_size=32, num_hidden_layers=6, num_attention_heads=2, patch_size=8, image_size=64
        ),
    }[kind]()
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    normalisation = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(normalisation))
    return folder


def write_timm_backbone(folder, architecture="mobilenetv3_small_100"):
    """One of timm's networks with random weights, saved as timm publishes its own."""
    from conceptlens_training.checkup import write_untrained_backbone

    return write_untrained_backbone(folder, architecture)
