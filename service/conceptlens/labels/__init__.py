"""Labelled images, as class folders or a label table. See docs/data.md."""

from .dataset import Columns, Dataset
from .discover import read_dataset

__all__ = ["Columns", "Dataset", "read_dataset"]
