"""Batch scoring of whole archives. See docs/scoring.md."""
