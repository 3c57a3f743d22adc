"""The words in the stored names of the parts model's weights. Runs and bundles depend on them."""

from ...core.weights import WeightNames

WEIGHT_NAMES = WeightNames(
    *("backbone", "pretrained", "mean", "deviation", "context", "position"),
    *("projection", "centre", "matrix"),
    *("codebook", "adapter", "prototypes", "membership", "retired"),
    *("head", "links", "allowed", "baseline", "lift"),
    *("painter", "sketcher", "learner", "condition", "middle", "output"),
    *("down", "down_blocks", "up", "up_blocks", "first", "modulation", "second"),
    *("grain", "finish", "critic", "heads", "layers"),
    *("planner", "members", "standing", "depth", "places", "plainness", "kin", "scatter", "noise"),
    # Only while the backbone is tuned, and only in a bundle.
    *("classifier", "norm", "linear", "selection"),
)
