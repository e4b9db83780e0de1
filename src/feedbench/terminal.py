"""A job's output goes to its log. What the user should see at once, such as progress, goes through this module."""

import io
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO, TypeVar

T = TypeVar("T")
_terminal: TextIO | None = None


def escape_the_unprintable() -> None:
    """In an ASCII locale, printing × or a class's name would otherwise end the run."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def tell(text: str) -> None:
    print(text, file=_terminal or sys.stderr, flush=True)


def progress(items: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    """Silent for the first seconds, and sparse when the terminal is itself a log."""
    from tqdm import tqdm  # The command also starts in a light install, which lacks it.

    screen = _terminal or sys.stderr
    pause = 1 if screen.isatty() else 20
    return tqdm(items, desc=label, total=total, delay=max(pause, 3), mininterval=pause, leave=False, file=screen)


@contextmanager
def output_to(log: Path) -> Iterator[None]:
    """Redirects the descriptors themselves, since native libraries and child processes do not use `sys.stderr`."""
    global _terminal
    with (
        log.open("ab") as file,
        os.fdopen(os.dup(1)) as out,
        os.fdopen(os.dup(2), "w", errors="backslashreplace") as _terminal,
    ):
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
        try:
            yield
        finally:
            with suppress(OSError):  # The disk may be full.
                sys.stdout.flush()
            os.dup2(out.fileno(), 1)
            os.dup2(_terminal.fileno(), 2)
            _terminal = None
