"""Every error that bad input raises. Each is a `QConvError` and also the built-in type a caller expects."""


class QConvError(Exception):
    """Base class of every error that qconv raises on bad input."""


class InvalidValueError(QConvError, ValueError):
    """An argument or a model holds a value that makes no sense."""


class InvalidTypeError(QConvError, TypeError):
    """An argument has the wrong type or dtype."""


class FileError(QConvError, OSError):
    """A file cannot be read or written."""


class UnsupportedError(InvalidValueError):
    """A well-formed model asks for something that qconv does not do."""


class LimitError(InvalidValueError):
    """A model or an input is larger than `qconv.Limits` allows."""
