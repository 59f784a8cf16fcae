"""Errors that a user can act on. The library raises them; only the CLI prints and exits."""


class FoveateError(Exception):
    """Bad input or a missing prerequisite. The message names the cause and the remedy."""


class ImageError(FoveateError):
    """One image cannot be used; others may still be."""


class BundleError(FoveateError):
    """A bundle or checkpoint is missing, damaged or of a newer format."""
