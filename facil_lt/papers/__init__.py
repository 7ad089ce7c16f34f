"""The papers' grids and published numbers."""

from pathlib import Path

REFERENCE_RUNS = Path(__file__).with_name("reference")
"""The records of our own runs, a folder each."""
