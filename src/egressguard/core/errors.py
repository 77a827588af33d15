"""The error that a person can fix."""


class UsageError(Exception):
    """Bad input or set-up. The message is one line that names the cause; the command line prints it and exits 2."""
