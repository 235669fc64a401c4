"""The one error that users are meant to see."""


class InputError(ValueError):
    """The work could not be done as asked. The message names the cause and the fix."""
