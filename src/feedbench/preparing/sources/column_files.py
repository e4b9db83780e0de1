"""One shard of Parquet or of Arrow, behind the few operations that a source needs. Both come in groups of rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from feedbench.buckets import Location
from feedbench.errors import UserError, one_line
from feedbench.preparing.sources import storage

_ROWS_AT_ONCE = 32


class ColumnFile(Protocol):
    """A column's name may reach into a structure, as `image.bytes` does."""

    schema: pa.Schema
    group_rows: list[int]

    def read(self, column: str) -> pa.Array: ...

    def values(self, column: str, group: int) -> Iterator[pa.Array]:
        """A few rows at a time."""

    def group_bytes(self, column: str) -> list[int]: ...


def _part(values: pa.Array, schema: pa.Schema, column: str) -> pa.Array:
    return (
        values if column in schema.names else values.flatten()[values.type.get_field_index(column.rpartition(".")[2])]
    )


class _Parquet:
    def __init__(self, file: pq.ParquetFile) -> None:
        self._file, self.schema = file, file.schema_arrow
        self._groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
        self.group_rows = [group.num_rows for group in self._groups]

    def read(self, column: str) -> pa.Array:
        return _part(self._file.read([column])[0].combine_chunks(), self.schema, column)

    def values(self, column: str, group: int) -> Iterator[pa.Array]:
        for batch in self._file.iter_batches(_ROWS_AT_ONCE, [group], [column], use_threads=False):
            yield _part(batch[0], self.schema, column)

    def group_bytes(self, column: str) -> list[int]:
        at = [each.path for each in self._file.schema].index(column)
        return [group.column(at).total_uncompressed_size for group in self._groups]


class _Arrow:
    """Over a mapped file, the batches are only views of it."""

    def __init__(self, file: pa.NativeFile) -> None:
        has_index = file.read(6) == b"ARROW1"
        file.seek(0)
        table = (pa.ipc.open_file(file) if has_index else pa.ipc.open_stream(file)).read_all()
        self.schema, self._batches = table.schema, table.to_batches()
        self.group_rows = list(map(len, self._batches))

    def _column(self, batch: pa.RecordBatch, column: str) -> pa.Array:
        return _part(batch[column if column in self.schema.names else column.rpartition(".")[0]], self.schema, column)

    def read(self, column: str) -> pa.Array:
        return pa.concat_arrays([self._column(batch, column) for batch in self._batches])

    def values(self, column: str, group: int) -> Iterator[pa.Array]:
        (values := self._column(self._batches[group], column)).validate(full=True)
        yield from (values[start : start + _ROWS_AT_ONCE] for start in range(0, len(values), _ROWS_AT_ONCE))

    def group_bytes(self, column: str) -> list[int]:
        return [self._column(batch, column).nbytes for batch in self._batches]


@contextmanager
def open_columns(path: Location, stamp: int | None = None) -> Iterator[ColumnFile]:
    is_arrow = path.name.lower().endswith(".arrow")
    with storage.open_file(path, stamp) as file:
        try:
            if is_arrow:
                yield _Arrow(pa.memory_map(str(path)) if isinstance(path, Path) else pa.PythonFile(file, "r"))
            else:
                yield _Parquet(pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False))
        except (pa.ArrowException, OSError) as error:
            cause = f"the {'Arrow' if is_arrow else 'Parquet'} file is damaged or cut short ({one_line(error)})"
            raise UserError(f"{path}: {cause}; copy it again.") from None
