"""Cached, split and augmented images; and drawn or published data sets, which need no torch."""
