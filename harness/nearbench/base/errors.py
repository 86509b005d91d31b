"""The errors that nearbench means to raise. Any other is a fault of nearbench or of a library."""


class InputError(ValueError):
    """The caller's mistake. The message says what it is, where, and what to do next."""


class Unsupported(InputError):
    """Raised by an adapter to decline a job. The message is the reason shown to the user."""


class Failure(RuntimeError):
    """The input was fine, but an index or a cluster could not do the work."""
