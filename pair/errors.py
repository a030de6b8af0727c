"""The error that users see as one line, with no traceback."""


class UserError(ValueError):
    """Bad input or a missing component. The message names the file, row or key."""


def require(condition: bool, message: str) -> None:
    if not condition:
        raise UserError(message)


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
