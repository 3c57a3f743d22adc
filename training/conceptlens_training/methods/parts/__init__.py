"""The parts model: a codebook of patches on a pretrained backbone, with a sparse linear head."""
