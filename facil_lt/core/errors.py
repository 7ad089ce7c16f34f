"""Failures that reach the user as one message."""


class FacilError(Exception):
    """A problem that the user can fix. The message names its cause."""


class Diverged(FacilError):
    """The loss is no longer a finite number."""


class Stopped(Exception):
    """The run saved its progress and stopped because its caller asked it to."""
