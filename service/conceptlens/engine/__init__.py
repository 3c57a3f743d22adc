"""Serves loaded models to many callers at once: batching, threads and metrics, without HTTP."""

from .engine import Engine

__all__ = ["Engine"]
