"""Plans the HDF5 layout study: one set of samples, the writing of the files, and the reading of them all in turns."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

from feedbench.digests import fingerprint
from feedbench.errors import UserError
from feedbench.studies.layouts.choices import (
    CODECS,
    DISTRIBUTIONS,
    NODE_BYTES,
    PATTERNS,
    WITHOUT_LEVELS,
    Codec,
    FileForm,
    applies,
    codec_in,
)
from feedbench.studies.layouts.pairing import find_pairs, visible_files
from feedbench.studies.layouts.settings import ArraySettings, InspectSettings, ReadSettings, ThumbnailSettings
from feedbench.units import format_bytes
from feedbench.workflow import efforts
from feedbench.workflow.config import Config
from feedbench.workflow.members import add_together
from feedbench.workflow.plan import Plan
from feedbench.workflow.planning.dataset import Sample
from feedbench.workflow.tasks import Cost, Stage, Task

GATHER = Stage("gather_arrays", libraries=("numpy",), bulk=True)
THUMBNAILS = Stage("make_thumbnails", libraries=("pillow", "numpy"), bulk=True)
WRITE = Stage("write_layout", timed=True, bulk=True)
INSPECT = Stage("inspect_layout", version=2, libraries=("h5py",))
READ = Stage("read_layout", version=3, timed=True)
RANK = Stage("rank_layouts", version=4)

THUMBNAIL_SIDE = 32
_DEFAULT_BYTES = 2**30
_HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5")


@dataclass(frozen=True)
class Data:
    task: Task
    count: int
    bytes: int


def _default_codecs(config: Config, library: str, layout: str) -> list[Codec]:
    selection = config.by_effort(efforts.ARRAY_CODECS if layout == "single_array" else efforts.NODE_CODECS)
    selections: dict[str, list[Codec]] = {
        "none": ["none"],
        "blosc": ["none", "blosc"] if library == "pytables" else ["none"],
        "plain": [codec for codec in CODECS[library] if ":" not in codec],
        "all": list(CODECS[library]),
    }
    return selections[selection]


def _default_chunk_rows(config: Config, codec: str) -> list[int | str]:
    return config.by_effort(efforts.ZLIB_CHUNK_ROWS if codec in ("none", "zlib", "gzip") else efforts.CHUNK_ROWS)


def file_forms(config: Config) -> list[FileForm]:
    """The files to write."""
    settings, found = config.layouts, []
    for layout, library in product(settings.layouts, settings.libraries):
        if not any(applies(pattern, layout) for pattern in settings.patterns):
            continue
        attributes = settings.pytables_attributes or library != "pytables"
        for wanted in settings.codecs or _default_codecs(config, library, layout):
            if codec := codec_in(library, wanted):
                levels: list[int | None] = [None] if codec in WITHOUT_LEVELS else [*settings.levels]
                rows = (settings.chunk_rows or _default_chunk_rows(config, codec)) if layout == "single_array" else [1]
                found += [FileForm(library, layout, codec, *rest, attributes) for rest in product(levels, rows)]
    return list(dict.fromkeys(found))


def _within_memory(plan: Plan, count: int, sample_bytes: int) -> int:
    """The samples are held in memory, so that writing is timed without reading."""
    size, most = count * sample_bytes, plan.site.memory_bytes // 3
    if size > most > 0:
        raise UserError(
            f"config key layouts.samples: {count:,} samples take {format_bytes(size)}, past a third of this machine's "
            f"memory; give at most {most // sample_bytes:,}."
        )
    return size


def _plan_arrays(plan: Plan, paths: list[Path]) -> Data:
    config, found = plan.config, find_pairs(paths)
    sample_bytes = found.pairs[0].arrays.row_bytes
    usual = min(config.by_effort(efforts.LAYOUT_ARRAYS), max(1, _DEFAULT_BYTES // sample_bytes))
    count = min(config.layouts.samples or usual, found.count)
    size = _within_memory(plan, count, sample_bytes)
    if found.left_out:
        more = f" and {len(found.left_out) - 3:,} more" if len(found.left_out) > 3 else ""
        plan.notices.append(f"The layout study leaves out {'; '.join(found.left_out[:3])}{more}.")
    files = list(dict.fromkeys(array.path for array in found.stored))
    settings = ArraySettings(paths, [(file, fingerprint(file)) for file in files], count, config.seed)
    cost = Cost(1e9 + 2 * size, 10 + found.count * sample_bytes / 5e7)
    return Data(plan.add(GATHER, paths[0].name, settings, cost=cost), count, size)


def _plan_thumbnails(plan: Plan, sample: Sample) -> Data:
    config = plan.config
    count = config.layouts.samples or config.by_effort(efforts.LAYOUT_THUMBNAILS)
    size = _within_memory(plan, count, 3 * THUMBNAIL_SIDE**2)
    settings = ThumbnailSettings(count, THUMBNAIL_SIDE, config.seed)
    cost = Cost(3e9 + 2 * size, 10 + sample.dataset.decoding_seconds(min(count, sample.most)) + count / 5e3, threads=4)
    return Data(plan.add(THUMBNAILS, str(count), settings, {"sample": sample.task}, cost), count, size)


def _plan_reading(
    plan: Plan,
    name: str,
    library: str,
    needs: dict[str, Task],
    size: int,
    *,
    layout: str | None = None,
    path: Path | None = None,
) -> Task:
    """Give the `layout` of a file that the study writes, or the `path` of a user's, whose layout is not yet known."""
    config, settings = plan.config, plan.config.layouts
    seconds = settings.seconds or config.by_effort(
        efforts.DEMO_LAYOUT_SECONDS if config.demo else efforts.LAYOUT_SECONDS
    )
    repeats = settings.repeats or config.by_effort(efforts.LAYOUT_REPEATS)
    states = [state for state in ("warm", "cold") if state in settings.page_cache]
    patterns = [each for each in PATTERNS if each in settings.patterns and (layout is None or applies(each, layout))]
    most = settings.repeats or 2 * repeats
    reading = ReadSettings(library, path, patterns, states, repeats, seconds, config.seed, settings.chunk_cache, most)
    cost = Cost(3e9, 20 + len(settings.patterns) * len(states) * repeats * (2 * seconds + 1) + size / 5e7)
    return plan.add(READ, name, reading, needs, cost, DISTRIBUTIONS[library])


def _plan_written(plan: Plan, data: Data) -> tuple[Task, list[Task]]:
    """The task that writes all the files, and the reading of each."""
    settings, files, readings = plan.config.layouts, [], []
    for library in dict.fromkeys(settings.libraries):
        if lacking := [codec for codec in settings.codecs or [] if not codec_in(library, codec)]:
            plan.notices.append(f"The layout study has no {' or '.join(lacking)} for {library}, and leaves that out.")
    for form in file_forms(plan.config):
        nodes = 0 if form.layout == "single_array" else data.count
        cost = Cost(1e9 + data.bytes + 2000 * nodes, 10 + data.bytes / 3e6 + nodes / 500)
        file = plan.add(WRITE, form.name, form, {"data": data.task}, cost, DISTRIBUTIONS[form.library])
        needs, size = {"file": file, "data": data.task}, data.bytes + NODE_BYTES * nodes
        readings.append(_plan_reading(plan, form.name, form.library, needs, size, layout=form.layout))
        files.append(file)
    return add_together(plan, WRITE, "files", files), readings


def _hdf5_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if files := [file for file in visible_files(path) if file.suffix.lower() in _HDF5_SUFFIXES]:
        return files
    raise UserError(f"{path} holds no .h5 or .hdf5 file; check layouts.files.")


def _plan_existing(plan: Plan, paths: list[Path]) -> list[Task]:
    readings = []
    for path in dict.fromkeys(file for each in paths for file in _hdf5_files(each)):
        size, settings = path.stat().st_size, InspectSettings(path, fingerprint(path))
        file = plan.add(INSPECT, path.name, settings, cost=Cost(2e9, 10 + size / 5e6))
        for library in dict.fromkeys(plan.config.layouts.libraries):
            name = f"{library}-{path.name}"
            readings.append(_plan_reading(plan, name, library, {"file": file}, size, path=path))
    return readings


def plan_layouts(plan: Plan, sample: Sample | None) -> None:
    settings = plan.config.layouts
    readings = _plan_existing(plan, settings.files or [])
    data, written = None, None
    if settings.arrays:
        data = _plan_arrays(plan, settings.arrays)
    elif sample and not settings.files:
        data = _plan_thumbnails(plan, sample)
    if data:
        written, more = _plan_written(plan, data)
        readings += more
    if not readings:
        plan.skipped["layouts"] = "no `images`, `layouts.arrays` or `layouts.files` were given"
        return
    ranked = plan.add(RANK, "layouts", needs={"readings": add_together(plan, READ, "files", readings, after=written)})
    plan.publish("layouts", ranked, "tables/layout_choices.csv", "The best HDF5 layout for each way of reading")
    plan.publish("layouts", ranked, "tables/layouts.csv", "Every HDF5 layout and read pattern")
    plan.publish("layouts", ranked, "tables/layout_repeats.csv")
    plan.figure("layouts", "layouts")
    plan.figure("layouts", "compression")
