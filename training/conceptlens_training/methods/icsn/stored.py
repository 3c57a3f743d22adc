"""The words in the stored names of iCSN's weights. Released runs and bundles depend on them."""

from ...core.weights import WeightNames

WEIGHT_NAMES = WeightNames(
    *("icsn", "encoder", "continuous", "embeddings", "style_embedding", "decoder"),
    *("read_out", "scale", "shift", "prototypes", "allowed"),
    codebooks="concepts",
)
