"""Data as users hold it, read in blocks of checked rows."""

from .batches import Batches
from .sources import Source, as_source, read_rows
from .survey import Survey, survey

__all__ = ["Batches", "Source", "Survey", "as_source", "read_rows", "survey"]
