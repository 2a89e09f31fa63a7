"""The root of the error tree, and the errors that any layer may raise."""


class CostbookError(Exception):
    """Anything that Costbook raises on purpose. `code` is stable; the message is for people."""

    code = "error"


class InvalidInputError(CostbookError, ValueError):
    """A value, message or file was refused. The message names the field or place, and why."""

    code = "invalid"


class ConflictError(InvalidInputError):
    """An earlier change stands in the way of this one. The message says what it was."""

    code = "conflict"


class NotFoundError(CostbookError, LookupError):
    """What an operator named does not exist."""

    code = "not_found"


class UnavailableError(CostbookError):
    """No answer could be had in time. Trying again later may work."""

    code = "unavailable"
