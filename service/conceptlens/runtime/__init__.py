"""Runs a bundle: sessions, the `Model`, its typed results, and what is reported for an image."""
