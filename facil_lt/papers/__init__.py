"""The papers' grids and published numbers."""
