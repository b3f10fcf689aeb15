"""The error that users can act on."""


class InputError(ValueError):
    """An input cannot be used. The message is one line that names the input and the cause."""


class NoFaceError(InputError):
    """The picture is sound, but no face was found in it. Its landmarks can be placed by hand."""
