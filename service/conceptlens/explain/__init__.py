"""Traversals, evidence maps, what-ifs and groupings, as numbers and pixels. `render` lays out."""
