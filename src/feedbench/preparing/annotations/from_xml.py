"""Records from the XML release: a file per image, parsed on several processes."""

import multiprocessing
import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from functools import lru_cache
from typing import NamedTuple, NoReturn
from xml.etree import ElementTree
from xml.parsers import expat

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from feedbench.errors import UserError
from feedbench.loading.folders.rules import MAX_IMAGES
from feedbench.preparing.annotations.records import NO_TIME, Records, Request, as_rows
from feedbench.preparing.annotations.xml_files import MAX_XML_BYTES, files_in_archive, files_in_folder
from feedbench.preparing.sources.config import RECORD_COLUMNS
from feedbench.tables.user_columns import plain_name, quoted
from feedbench.tables.user_values import BadValueError, parse_booleans, parse_numbers
from feedbench.terminal import progress

_BATCH_FILES, _BATCH_BYTES = 500, 2**23
Batch = list[tuple[str, bytes | None]]
"""Names, with their contents if they come from an archive."""


class Parsed(NamedTuple):
    names: list[str]
    problems: list[str]
    counts: list[int]
    """How many records each file has."""
    fields: list[list[str]]
    """A list of texts for each of the four fields."""


@lru_cache(1024)
def _plain_tag(tag: str) -> str:
    return plain_name(tag.rpartition("}")[2])


def _refuse_entity(name: str, *_: object) -> NoReturn:
    raise ValueError(f"declares the entity {quoted(name)}, and entities are not expanded")


def _records_of(content: bytes, tags: list[str]) -> list[list[str]]:
    """Raises ValueError with the reason for which the file gives no record."""
    if len(content) > MAX_XML_BYTES:
        raise ValueError("past the limit of 16 MiB for one file")
    try:
        # ElementTree would expand entities, and cannot be told not to. UTF-16 hides the word from a search.
        if b"<!ENTITY" in content or b"\0" in content:
            scanner = expat.ParserCreate()
            scanner.EntityDeclHandler = _refuse_entity
            scanner.Parse(content, True)
        root = ElementTree.fromstring(content.lstrip())
    except (ElementTree.ParseError, expat.ExpatError, LookupError) as error:
        raise ValueError(f"malformed XML: {error}") from None
    records = []
    for element in [child for child in root if _plain_tag(child.tag) == "metadata"] or [root]:
        if _plain_tag(element.tag) != "metadata":
            raise ValueError("holds no metadata element")
        texts = {_plain_tag(child.tag): child.text for child in element}
        records.append([(texts.get(tag) or "").strip() for tag in tags])
    return records


def _parse(request: Request, batch: Batch) -> Parsed:
    tags = [plain_name(request.columns.get(name, name)) for name in RECORD_COLUMNS]
    parsed, records = Parsed([], [], [], []), list[list[str]]()
    for name, content in batch:
        if request.kind == "folder":
            try:
                with open(f"{request.path}/{name}", "rb") as file:  # noqa: PTH123 (a Path costs as much as the read)
                    content = file.read(min(os.fstat(file.fileno()).st_size, MAX_XML_BYTES) + 1)
            except OSError as error:
                if not (isinstance(error, FileNotFoundError) and (request.path / name).is_symlink()):
                    raise UserError(
                        f"{error.filename}: cannot be read ({error.strerror}); mend that or remove it."
                    ) from None
        try:
            own, problem = ([], "a link, not a file") if content is None else (_records_of(content, tags), "")
        except ValueError as error:
            own, problem = [], str(error)
        parsed.names.append(name if name.isascii() else os.fsencode(name).decode("utf-8", "backslashreplace"))
        parsed.problems.append(problem)
        parsed.counts.append(len(own))
        records += own
    parsed.fields.extend([record[position] for record in records] for position in range(len(tags)))
    return parsed


def _batches(request: Request) -> Iterator[Batch]:
    in_folder = request.kind == "folder"
    files = ((name, None) for name in files_in_folder(request.path)) if in_folder else files_in_archive(request.path)
    batch, size = Batch(), 0
    for number, (name, content) in enumerate(progress(files, "XML files")):
        if number >= MAX_IMAGES:
            raise UserError(f"{request.path}: more than {MAX_IMAGES:,} XML files, which is the limit; give a part.")
        batch.append((name, content))
        size += len(content or b"")
        if len(batch) >= _BATCH_FILES or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


def _parse_all(request: Request, batches: Iterable[Batch]) -> Iterator[Parsed]:
    if request.processes < 2:
        yield from (_parse(request, batch) for batch in batches)
        return
    # A spawned process would run the job's script again. The queue is bounded, so an archive never fills the memory.
    with ProcessPoolExecutor(request.processes, multiprocessing.get_context("fork")) as pool:
        waiting = deque[Future[Parsed]]()
        for batch in batches:
            waiting.append(pool.submit(_parse, request, batch))
            if len(waiting) > 2 * request.processes:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def _absent_fields(request: Request, fields: dict[str, pa.Array]) -> list[str]:
    """Any record may lack a field, but one that all lack probably has another name."""
    return [
        f"No record of {request.path} has a value in <{request.columns.get(name, name)}>; if the element has another "
        f"name, give it under filter.columns.{name}."
        for name, texts in fields.items()
        if not pc.any(pc.not_equal(texts, "")).as_py()
    ]


def read_records(request: Request) -> Records:
    names, problems, counts = list[str](), list[str](), list[int]()
    chunks: list[list[pa.Array]] = [[] for _ in RECORD_COLUMNS]
    for parsed in _parse_all(request, _batches(request)):
        names += parsed.names
        problems += parsed.problems
        counts += parsed.counts
        for column, texts in zip(chunks, parsed.fields, strict=True):
            column.append(pa.array(texts, pa.large_string()))
    if not names:
        raise UserError(f"{request.path}: no XML files found; expected <class>/<image stem>.xml at any depth.")
    if not any(counts):
        raise UserError(f"{request.path}: no XML file has a record ({names[0]}: {problems[0]}); check the path.")

    # ImageFolder's order, whatever that of the disk or the archive. Of a name that was added twice, the last counts.
    last = {name: number for number, name in enumerate(names)}
    order = [last[name] for name in sorted(last, key=lambda name: name.rpartition("/")[0] + "\0" + name)]
    ranks = np.full(len(names), -1)
    ranks[order] = np.arange(len(order))
    file_of_record = np.repeat(ranks, counts)
    taken = np.argsort(file_of_record, kind="stable")[np.count_nonzero(file_of_record < 0) :]
    selected, times, workers, assignments = (pa.concat_arrays(column).take(taken) for column in chunks)
    files = pd.DataFrame({"name": names, "problem": problems}).iloc[order].reset_index(drop=True)

    name, texts = "selected", selected
    try:
        chosen = parse_booleans(selected, False)
        name, texts = "estimateTime", times
        time_ms = parse_numbers(times, "")
        if np.isinf(time_ms).any():
            raise BadValueError(int(np.isinf(time_ms).argmax()), "expected a finite number")
    except BadValueError as error:
        file = files["name"].iloc[file_of_record[taken[error.row]]]
        tag, value = request.columns.get(name, name), quoted(texts[error.row].as_py())
        raise UserError(f"{request.path}, {file}: <{tag}> is {value}; {error}.") from None
    time_ms = np.nan_to_num(time_ms, nan=NO_TIME)
    rows = as_rows(chosen, time_ms, workers.to_pandas(), assignments.to_pandas(), name=file_of_record[taken])
    return Records(rows, files, _absent_fields(request, {"selected": selected, "worker_id": workers}))
