"""Talking to a PACS, and writing results as DICOM. Its modules need the `pacs` extra."""

UID_TAGS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")
MANUFACTURER = "ConceptLens"
"""Marks the DICOM objects that we write."""
