"""The one error that users are meant to see."""

from collections.abc import Iterable
from difflib import get_close_matches


class Refused(Exception):
    """Input that Spinal will not act on. The message names the file, the field and the fix."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest match, or else the choices."""
    names = {name.lower(): name for name in known}
    if nearest := get_close_matches(word.lower(), names, n=1):
        return f"did you mean '{names[nearest[0]]}'?"
    return f"choose from: {', '.join(list(names.values())[:40]) or '(none)'}"
