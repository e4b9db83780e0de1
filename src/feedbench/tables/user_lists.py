"""Lists of files whose header is missing, or has no name that we know for the column of the files."""

import csv
import re
from dataclasses import dataclass
from itertools import islice, pairwise, takewhile

from feedbench.tables.user_columns import Wanted

_SEPARATORS = "\t,;|"
_LINE = re.compile(r"(?m)^[^#\s].*")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Header:
    line: int
    """Its last, if a name has a line break. 0 if the names are made up."""
    end: int
    separator: str
    names: list[str]


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line.rstrip(" ")], delimiter=separator, skipinitialspace=True))]


def _leading_numbers(rows: list[list[str]]) -> int:
    return min(len(list(takewhile(_NUMBER.fullmatch, row))) for row in rows)


def _columns_of(rests: set[str]) -> dict[str, list[str]]:
    """Splits what follows the files. Numbers that all rows start or end with are columns, and the rest is one text."""
    words = {rest: rest.split() for rest in rests}
    given = [row for row in words.values() if row] or [[]]
    before = _leading_numbers(given)
    after = _leading_numbers([row[before:][::-1] for row in given])
    # One number that goes with the text is a part of it, as in "Boeing 747".
    if after == 1 and len({tuple(row[before:-1]) for row in given}) == len({tuple(row[before:]) for row in given}):
        after = 0
    has_text = any(len(row) > before + after for row in given)
    cut = {rest: (row[:before], row[before : len(row) - after], row[len(row) - after :]) for rest, row in words.items()}
    width = before + has_text + after
    return {
        rest: [*a, *[" ".join(b)] * has_text, *c] if words[rest] else [""] * width for rest, (a, b, c) in cut.items()
    }


def _with_tabs(text: str, suffix: str, named: bool) -> str:
    """For a list that has only spaces between its columns. With `named`, a path may hold spaces up to its suffix."""
    row = re.compile(rf"(?m)^(?![#\s])({f'.*?{suffix}(?= |$)|' * named}\S+) *(.*)")
    rows = row.findall(text)
    columns = _columns_of({rest for _, rest in rows})
    # "17 birds/1.jpg" starts with an id or a label, and "17 (2).jpg" does not.
    starts = [re.fullmatch(r"(\d+) +(\S.*)", path) for path, _ in rows[:1000]]
    found = [each for each in starts if each]
    counts_up = len(found) > 1 and all(int(first[1]) + 1 == int(second[1]) for first, second in pairwise(found))
    numbered = all(starts) and (counts_up or all("/" in each[2] for each in found))

    def tabbed(found: re.Match[str]) -> str:
        return "\t".join([*(found[1].split(maxsplit=1) if numbered else [found[1]]), *columns[found[2]]])

    return row.sub(tabbed, text)


def _separator_of(line: str, suffix: str) -> str:
    """What follows the file's name, or else what stands before it."""
    name = re.match(rf'.*?{suffix}"?(?=[\s{_SEPARATORS}]|$)', line[:4096]) or re.match(rf"[^\s{_SEPARATORS}]*", line)
    start = name[0] if name else ""
    around = line[len(start) :].lstrip(" ")[:1] + "".join(re.findall(rf"[{_SEPARATORS}](?! )", start)[:1])
    return next((each for each in around if each in _SEPARATORS), " ")


def as_list(text: str, header: Header, wanted: Wanted) -> tuple[str, Header] | None:
    """The text and the header to read it by, if `header`, which is the likeliest, is none that names the files."""
    suffix = "(?i:" + "|".join(map(re.escape, wanted.file_suffixes)) + ")"
    found, is_file = wanted.candidates(header.names), re.compile(suffix + "$").search
    needed = {"path"} & set(wanted.required)
    lines = list(islice(_LINE.finditer(text), 3))
    # A label such as "image" makes no header of the row that it stands in, and a comment must fit the rows to be one.
    is_row = any(is_file(name) or name.isdecimal() for name in header.names[:1])
    is_comment = (
        lines
        and header.end <= lines[0].start()
        and len(_cells(lines[0][0], header.separator)) < sum(map(bool, header.names))
    )
    if found and needed <= found.keys() and not is_row and not is_comment:
        return None
    lines = list(islice(_LINE.finditer(text := re.sub(r"(?m)^ +|\Asep=.$", "", text)), 3))
    counted = len(lines) > 1 and lines[0][0].strip().isdecimal() and len(lines[1][0].split()) > 1
    if counted:  # CelebA's lists start with the number of their rows.
        text = text[: lines[0].start()] + " " * len(lines[0][0]) + text[lines.pop(0).end() :]
    if not lines:
        return None
    separator = _separator_of(lines[:2][-1][0], suffix)
    first, second = _cells(lines[0][0], separator), _cells(lines[:2][-1][0], separator)
    file_at = next((at for at, cell in enumerate(second) if is_file(cell)), None)
    has_id = re.search(r"[\d/]", first[0]) and file_at is None and not wanted.candidates(first)
    if any(map(is_file, first)) or (has_id and not (counted and len(second) == len(first) + 1)):
        if separator == " ":
            text, separator = _with_tabs(text, suffix, any(map(is_file, first))), "\t"
            first = _cells(next(_LINE.finditer(text))[0], separator)
        file_at = next((at for at, cell in enumerate(first) if is_file(cell)), 0)
        header = Header(0, 0, separator, [f"column {at + 1}" for at in range(len(first))])
    else:
        names = [""] * (len(second) == len(first) + 1) + first
        if (file_at is None and names[0]) or len(names) < len(second) or not all(names[1 : len(second)]):
            return None
        header = Header(text.count("\n", 0, lines[0].end()) + 1, lines[0].end() + 1, separator, names)
    if "path" not in wanted.candidates(header.names):
        header.names[file_at or 0] = "path"
    return text, header
