"""The one kind of error that is shown without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A problem that the user can mend. Its message names the file, the place, the cause and the cure."""


def nearest(word: str, known: Iterable[str]) -> str:
    """A hint for a mistyped name: the closest known one, or else all of them."""
    names = list(known)
    close = difflib.get_close_matches(word.lower(), names, n=1, cutoff=0.5)
    return f'did you mean "{close[0]}"?' if close else f"expected one of {', '.join(names)}."


def one_line(error: BaseException) -> str:
    """An exception as a short reason that fits a table cell."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    if isinstance(error, UserError):
        return " ".join(lines)
    # A DataLoader wraps a worker's whole traceback, and the cause is then the last line.
    text = (lines[-1] if "Traceback" in str(error) else lines[0]) if lines else ""
    kind = f"{type(error).__name__}: "
    return (kind + text.removeprefix(kind))[:400].removesuffix(": ")
