"""Measuring a model on labelled images, and fitting it to them, without torch."""
