"""The error that users can act on."""


class InputError(ValueError):
    """An input cannot be used. The message is one line that names the input and the cause."""
