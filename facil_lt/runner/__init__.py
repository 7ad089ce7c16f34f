"""One run, from its plan to its record and model."""
