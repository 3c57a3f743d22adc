"""The choices and defaults that Python, the commands and the routes share. Quick to import."""

from typing import Literal

Kind = Literal["parts", "clap", "icsn"]
Device = Literal["auto", "cpu", "cuda"]
Span = Literal["population", "posterior"]
View = Literal["image", "reconstruction", "change"]

DEFAULT_SIDE = 256
DEFAULT_STEPS = 7
DEFAULT_MARGIN = 1.0
"""In logits: how far a counterfactual must clear the decision."""

ImageStatus = Literal["assessed", "not_assessed", "failed"]
"""How an image ends. A fault of the machine is none of these: the image is tried again."""
