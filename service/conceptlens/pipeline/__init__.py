"""Scores files in worker processes, for scoring jobs and the listener alike."""
