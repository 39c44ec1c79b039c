"""What the lab raises."""


class LabError(Exception):
    """The lab cannot go on. The message is meant for the user."""


class WaitTimeoutError(LabError):
    """A condition did not come true in time."""
