from dataclasses import dataclass


@dataclass(frozen=True)
class Notice:
    """A warning: something was dropped, repaired or guessed, or limits what can be concluded."""

    code: str
    message: str
