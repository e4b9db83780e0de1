"""Finds the wanted columns among the names in a user's table, however they are spelled."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from feedbench.errors import UserError


def plain_name(name: str) -> str:
    """`estimateTime`, `estimate_time` and `Estimate Time` are one name."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))


def quoted(value: object) -> str:
    """A value as an error message shows it: short, and on one line."""
    text = "".join(letter if letter.isprintable() else "?" for letter in str(value)[:61])
    return f'"{text[:60]}…"' if len(text) > 60 else f'"{text}"'


def several_values(place: str, header: str) -> UserError:
    return UserError(f"{place}: {quoted(header)} holds several values; expected one. source.keep carries such columns.")


@dataclass(frozen=True)
class Wanted:
    path: Path
    spellings: Mapping[str, Sequence[str]]
    """For each column, the names that it may have, best first."""
    required: Sequence[str]
    file_suffixes: Sequence[str] = ()
    """If the column `path` names files: their suffixes, by which it is found where no header names it."""

    def candidates(self, header: Sequence[str]) -> dict[str, list[int]]:
        """For each column that is there, the positions that bear its best name. No position serves two columns."""
        names = [plain_name(name) for name in header]
        found: dict[str, list[int]] = {}
        for rank in range(max(map(len, self.spellings.values()))):
            for column, spellings in self.spellings.items():
                name = plain_name(spellings[rank]) if rank < len(spellings) and column not in found else ""
                if name and name in names:
                    found[column] = [position for position, each in enumerate(names) if each == name]
                    names = ["" if each == name else each for each in names]
        return found

    def find(self, header: Sequence[str], place: str) -> dict[str, int]:
        found = self.candidates(header)
        for column, positions in found.items():
            if len(positions) > 1:
                twins = " and ".join(quoted(header[position]) for position in positions[:2])
                raise UserError(f'{place}: {twins} could both be the column "{column}"; rename or remove one.')
        return {column: positions[0] for column, positions in found.items()}

    def require(self, found: Mapping[str, object], header: Sequence[str], place: str) -> None:
        missing = [column for column in self.required if column not in found]
        if missing or not found:
            names = " or ".join(map(quoted, self.spellings[(missing or list(self.spellings))[0]][:3]))
            seen = ", ".join(quoted(name) for name in header[:12]) + (", …" if len(header) > 12 else "")
            raise UserError(f"{place}: no column is named {names} among {seen}; name the columns in a header row.")


@dataclass(frozen=True)
class Cells:
    """What a format's reader hands over."""

    columns: Mapping[str, pa.Array]
    headers: Mapping[str, str]
    """Each column's name in the file."""
    names: Sequence[str]
    """All the file's columns."""
    values: Callable[[str], pa.Array]
    """Reads any one of them."""
    lines: np.ndarray
    """Where each row starts, counted from 1."""
    unit: str = "line"
    separator: str = ""
    headerless: bool = False
