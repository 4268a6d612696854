"""The failures that a user is meant to read."""

UNLIKE_TRAINING = "unlike the training scans"


class InputError(ValueError):
    """Something the user can put right. The message names the file or case, and the cause, in plain words."""


class Cancelled(Exception):
    """Raised from a progress callback to stop the work that reports to it."""
