"""Pretrained networks that turn an image into a grid of patch features."""
