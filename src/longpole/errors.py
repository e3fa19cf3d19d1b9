"""The one exception that users are meant to see."""


class Error(Exception):
    """Bad input or bad usage. The message names the file, the cause and the remedy."""
