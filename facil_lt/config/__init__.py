"""From what a user gave to a run's settings and identity."""
