"""Runs a bundle: predictions, traversals, evidence maps and what-ifs."""
