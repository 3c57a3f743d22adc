"""Supervised concepts: those that an expert has described in the label table."""
