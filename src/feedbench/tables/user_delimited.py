"""CSV, TSV and their kin. The header is the line, and the separator the one, that yield the most wanted columns."""

import csv
import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from feedbench.errors import UserError
from feedbench.tables.user_columns import Cells, Wanted
from feedbench.tables.user_lists import Header, as_list

HEADER_WITHIN_LINES = 100
_SEPARATORS = (",", "\t", ";", "|", " ")
_CHUNK_ROWS = 50_000

# Mouse tracks and the like make long cells in columns that we do not read.
csv.field_size_limit(2**27)


def read_delimited(text: str, wanted: Wanted) -> Cells:
    header = _find_header(text, wanted)
    if wanted.file_suffixes and (listed := as_list(text, header, wanted)):
        text, header = listed
    place = f"{wanted.path}, line {header.line or 1}"
    found = wanted.find(header.names, place)
    wanted.require(found, header.names, place)
    body = text[header.end :]
    table, lines = _parse_plain(body, header) or _parse_any(body, header, wanted)
    columns = [pc.utf8_trim_whitespace(column) for column in table.columns]
    # Files that were joined repeat their header.
    keep = ~(_rows_equal_to(columns, [""] * len(columns)) | _rows_equal_to(columns, header.names))

    def values(name: str) -> pa.Array:
        return columns[header.names.index(name)].filter(keep).combine_chunks()

    return Cells(
        {name: values(header.names[position]) for name, position in found.items()},
        {name: header.names[position] for name, position in found.items()},
        header.names,
        values,
        lines[keep],
        separator=header.separator,
        headerless=not header.line,
    )


def _rows_equal_to(columns: list[pa.ChunkedArray], values: list[str]) -> np.ndarray:
    return np.all([pc.equal(column, value).to_numpy() for column, value in zip(columns, values, strict=True)], axis=0)


def _find_header(text: str, wanted: Wanted) -> Header:
    def score(header: Header) -> tuple[int, int, int, int]:
        found = wanted.candidates(header.names)
        if not found:
            # With no known name anywhere, the error should show the likeliest header.
            return 0, 0, 0, len(header.names) > 1 and header.separator != " "
        return len(found.keys() & wanted.required), not _is_title(header, text), len(found), 0

    return max(_possible_headers(text), key=score)


def _is_title(header: Header, text: str) -> bool:
    """The words of `Image labels` are column names only if most lines below have as many."""
    if header.separator != " ":
        return False
    below = text[header.end : header.end + 100_000].split("\n")[:HEADER_WITHIN_LINES]
    widths = [len(line.split()) for line in below if line.strip() and not line.startswith("#")]
    return 2 * widths.count(sum(map(bool, header.names))) < len(widths)


def _possible_headers(text: str) -> Iterator[Header]:
    """Each of the first lines, split at each separator. A name that is wrapped in its cell spans lines."""
    start = 0
    for line in range(1, HEADER_WITHIN_LINES + 1):
        end = text.find("\n", start) + 1 or len(text)
        content, found = text[start : min(end, start + 100_000)], []
        for separator in _SEPARATORS[: -1 if set(content).intersection(_SEPARATORS[:-1]) else None]:
            for lines in [text[start : start + 100_000]] * (content.count('"') % 2) + [content]:
                stream = io.StringIO(lines)
                reader = csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=lines is not content)
                with suppress(csv.Error):
                    names = [name.strip() for name in next(reader, [])]
                    bare = names[1:] if separator == " " and names[:1] == ["#"] else names
                    found.append(Header(line + reader.line_num - 1, max(end, start + stream.tell()), separator, bare))
        yield from sorted(found, key=lambda header: len(header.names) < 2)
        start = end


def _parse_plain(body: str, header: Header) -> tuple[pa.Table, np.ndarray] | None:
    """Arrow is ten times faster than the csv module, but cannot give lines, so it gets only one full row a line."""
    if '"' in body or "\n#" in body or body.startswith("#") or header.separator == " ":
        return None
    names = [str(position) for position in range(len(header.names))]
    with suppress(pa.ArrowInvalid):
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body.encode()),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(delimiter=header.separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        return table, header.line + 1 + np.arange(len(table))
    return None


def _parse_any(body: str, header: Header, wanted: Wanted) -> tuple[pa.Table, np.ndarray]:
    lines: list[int] = []
    rows = _rows(body, header, wanted, lines)
    chunks: list[list[Any]] = [[] for _ in header.names]
    while chunk := list(islice(rows, _CHUNK_ROWS)):
        for column, cells in zip(chunks, zip(*chunk, strict=True), strict=True):
            column.append(pa.array(cells, pa.string()))
    columns = {str(position): pa.chunked_array(column, pa.string()) for position, column in enumerate(chunks)}
    return pa.table(columns), np.array(lines, np.int64)


def _trimmed(lines: Iterator[str]) -> Iterator[str]:
    """Spaces after a closing quote would be an error to the strict reader. Those inside quotes are a value's own."""
    quotes = 0
    for line in lines:
        quotes += line.count('"')
        yield line.rstrip(" \n") + "\n" if line[-2:] == " \n" and quotes % 2 == 0 else line


def _rows(body: str, header: Header, wanted: Wanted, lines: list[int]) -> Iterator[list[str]]:
    """Yields rows as wide as the header, and notes in `lines` where each starts."""
    width = len(header.names)
    named = max(position for position, name in enumerate(header.names) if name) + 1
    stream = io.TextIOWrapper(io.BytesIO(body.encode()), "utf-8")
    reader = csv.reader(_trimmed(stream), delimiter=header.separator, skipinitialspace=True, strict=True)
    line = header.line + 1
    try:
        for row in reader:
            if len(row) == width and not (width == 1 and row[0].startswith("# ")):
                lines.append(line)
                yield row
            elif len(row) >= named and not "".join(row[width:]).strip() and not row[0].startswith("# "):
                lines.append(line)
                yield (row + [""] * width)[:width]
            elif "".join(row).strip() and not row[0].startswith(("#", "//")):
                cure = "put quotes around a value that holds the separator" if len(row) > width else "is it cut short"
                raise UserError(
                    f"{wanted.path}, line {line}: the header has {named} columns and this row has {len(row)}; "
                    f"{cure}{'.' if len(row) > width else '?'}"
                )
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{wanted.path}, line {line}: the quotes do not pair up ({error}); mend them.") from None
