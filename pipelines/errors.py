"""How a command fails."""


class CommandError(Exception):
    """Ends the command with one line and no traceback. Status 2 says that nothing was done."""

    def __init__(self, message: str, status: int = 2) -> None:
        super().__init__(message)
        self.status = status
