"""The one reader of the tables that people bring: CSV, TSV, JSON Lines and Parquet, told apart by their content."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from feedbench.errors import UserError, one_line
from feedbench.tables.binary_files import HEAD_BYTES, kind_of_binary
from feedbench.tables.user_columns import Cells, Wanted, quoted, several_values
from feedbench.tables.user_delimited import read_delimited
from feedbench.tables.user_json import looks_like_json, read_json_rows
from feedbench.tables.user_text import read_text
from feedbench.tables.user_values import BadValueError, first_row, parse_booleans, parse_numbers

MAX_ROWS = 50_000_000


@dataclass(frozen=True)
class UserTable:
    """The wanted columns of a table. Rows count from 0, without the empty ones."""

    path: Path
    _cells: Cells
    warnings: Sequence[str] = ()
    """What was assumed in reading it. The caller passes these on to the user."""

    def __contains__(self, name: str) -> bool:
        return name in self._cells.columns

    def __len__(self) -> int:
        return len(self._cells.lines)

    @property
    def lines(self) -> np.ndarray:
        """Where each row starts in the file, in `unit`s counted from 1."""
        return self._cells.lines

    @property
    def unit(self) -> str:
        return self._cells.unit

    @property
    def names(self) -> Sequence[str]:
        """All the file's columns, wanted or not."""
        return self._cells.names

    @property
    def headerless(self) -> bool:
        return self._cells.headerless

    def using(self, name: str, header: str, warning: str = "") -> "UserTable":
        """The table with one of `names` as the wanted column `name`."""
        columns, headers = {**self._cells.columns, name: self.values(header)}, {**self._cells.headers, name: header}
        cells = replace(self._cells, columns=columns, headers=headers)
        return replace(self, _cells=cells, warnings=[*self.warnings, *filter(None, [warning])])

    def values(self, header: str) -> pa.Array:
        """Any column of `names`: text from CSV, and from JSON and Parquet its own type, lists included."""
        return self._cells.values(header)

    def header(self, name: str) -> str:
        """The column's name as the file spells it."""
        return self._cells.headers[name]

    def place(self, row: int) -> str:
        """For messages: `labels.csv, line 14`."""
        return f"{self.path}, {self.unit} {self.lines[row]}"

    def error(self, name: str, row: int, cure: str) -> UserError:
        """`labels.csv, line 14: "selected" is "maybe"; <cure>.`"""
        value = self._cells.columns[name][row].as_py()
        return UserError(
            f"{self.place(row)}: {quoted(self.header(name))} is {quoted(value) if value else 'empty'}; {cure}."
        )

    def refuse(self, name: str, bad: np.ndarray, cure: str) -> None:
        """Raises the error for the first row that the mask `bad` marks, if any."""
        if bad.any():
            raise self.error(name, first_row(bad), cure)

    def emptied(self, name: str, cells: np.ndarray) -> "UserTable":
        """The table without the values of one column that the mask `cells` marks."""
        column = pc.if_else(cells, "", self._cells.columns[name])
        return replace(self, _cells=replace(self._cells, columns={**self._cells.columns, name: column}))

    def text(self, name: str) -> pd.Series:
        """Strings without surrounding spaces; "" where a cell is empty."""
        return self._cells.columns[name].to_pandas()

    def numbers(self, name: str, default: float | None = None) -> np.ndarray:
        """Finite float64 values. A missing one (empty, NA, null) becomes `default`, or is an error without that."""
        try:
            values = parse_numbers(self._cells.columns[name], self._cells.separator)
        except BadValueError as error:
            raise self.error(name, error.row, str(error)) from None
        self.refuse(name, np.isinf(values), "expected a finite number")
        if default is None:
            self.refuse(name, np.isnan(values), "expected a number")
            return values
        return np.where(np.isnan(values), default, values)

    def booleans(self, name: str, default: bool | None = None) -> np.ndarray:
        """A missing value becomes `default`, or is an error without that."""
        try:
            return parse_booleans(self._cells.columns[name], default)
        except BadValueError as error:
            raise self.error(name, error.row, str(error)) from None


def read_user_table(
    path: Path,
    columns: Mapping[str, Sequence[str]],
    required: Iterable[str] = (),
    mapped: Mapping[str, str] | None = None,
    encoding: str | None = None,
    *,
    content: bytes | None = None,
    file_suffixes: Sequence[str] = (),
) -> UserTable:
    """Reads the columns that are found under their name or else an alias, ignoring letter case and punctuation.

    `mapped` holds the user's own names from the config. Such a column is required, and found under no other name.
    `encoding` is the key text_encoding. `content` stands in for the file, as for a table inside an archive. With
    `file_suffixes`, it may be a list without a header, whose columns are `path`, `column 2` and so on.
    """
    mapped = {name: own for name, own in (mapped or {}).items() if name in columns}
    spellings: dict[str, tuple[str, ...]] = {name: (own,) for name, own in mapped.items()}
    spellings |= {name: (name, *aliases) for name, aliases in columns.items() if name not in mapped}
    wanted = Wanted(path, spellings, [*required, *mapped], file_suffixes)
    warnings: list[str] = []
    try:
        with path.open("rb") if content is None else io.BytesIO(content) as file:
            is_parquet = (head := file.read(HEAD_BYTES)).startswith(b"PAR1")
        if not is_parquet and (kind := kind_of_binary(path.name, head)):
            raise UserError(f"{path}: this is {kind}.")
        if is_parquet:
            cells = _read_parquet(wanted, content)
        else:
            text = read_text(path, encoding, warnings.append, content)
            cells = read_json_rows(text, wanted) if looks_like_json(text) else read_delimited(text, wanted)
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror or error}).") from None
    except UserError as error:
        # A column may be missing only because its name was misread.
        raise UserError(" ".join([str(error), *warnings])) from None
    if not len(cells.lines):
        raise UserError(f"{path}: the table has column names but no rows; export it again.")
    return UserTable(path, cells, warnings)


@contextmanager
def _parquet(path: Path, content: bytes | None) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path if content is None else pa.BufferReader(content)) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path}: the Parquet file is damaged ({one_line(error)}); copy it again.") from None


def _parquet_column(path: Path, content: bytes | None, header: str) -> pa.Array:
    with _parquet(path, content) as file:
        return file.read([header])[header].combine_chunks()


def _read_parquet(wanted: Wanted, content: bytes | None) -> Cells:
    path = wanted.path
    with _parquet(path, content) as file:
        if file.metadata.num_rows > MAX_ROWS:
            raise UserError(f"{path}: more than {MAX_ROWS:,} rows, which is the limit; give a part of them.")
        names = file.schema_arrow.names
        headers = {name: names[position] for name, position in wanted.find(names, str(path)).items()}
        wanted.require(headers, names, str(path))
        table = file.read(list(headers.values()))
    columns = {name: _as_text(table[header], header, path) for name, header in headers.items()}
    return Cells(columns, headers, names, partial(_parquet_column, path, content), np.arange(1, len(table) + 1), "row")


def _as_text(column: pa.ChunkedArray, header: str, path: Path) -> pa.Array:
    if pa.types.is_struct(column.type) and column.type.get_field_index("path") >= 0:
        column = pc.struct_field(column, "path")  # An image of Hugging Face's `datasets`.
    if pa.types.is_nested(column.type):
        raise several_values(str(path), header)
    if pa.types.is_duration(column.type):
        raise UserError(f"{path}: the column {quoted(header)} holds durations; save them as plain numbers.")
    try:
        return pc.utf8_trim_whitespace(column.cast(pa.large_string()).fill_null("")).combine_chunks()
    except pa.ArrowException:
        raise UserError(f"{path}: the column {quoted(header)} holds {column.type}; expected text or numbers.") from None
