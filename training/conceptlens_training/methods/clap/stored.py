"""The words in the stored names of CLAP's weights. Released runs and bundles depend on them."""

from ...core.weights import WeightNames

WEIGHT_NAMES = WeightNames(
    # The model.
    *("backbone", "concept_backbone", "stages", "block", "top", "style"),
    *("core", "labelled_core", "prior", "mean", "log_variance"),
    *("decoder", "mix", "draw", "head", "active", "units"),
    # The editor and its critic.
    *("editor", "learner", "critic", "down", "context", "up", "smooth", "detail"),
    *("layers", "patch", "whole", "condition"),
    # Only in a bundle.
    *("clap", "model", "select", "spread", "mean_features", "cell_weights", "cell_means"),
    position="place",
    gates="code",
    activation_reader="reader",
)
