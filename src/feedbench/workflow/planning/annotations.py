"""Plans the filter and the worker statistics."""

from dataclasses import fields
from pathlib import Path

from feedbench.digests import digest, fingerprint
from feedbench.errors import UserError
from feedbench.files import read_json, replacing, write_json
from feedbench.preparing.annotations.config import FilterConfig
from feedbench.preparing.annotations.records import read_annotations
from feedbench.preparing.annotations.settings import (
    FilterSettings,
    FlagLimits,
    ReadingSettings,
    SelectionSettings,
    WorkerSettings,
)
from feedbench.preparing.annotations.xml_files import folder_digest
from feedbench.preparing.sources.config import RECORD_COLUMNS
from feedbench.preparing.sources.protocol import format_of
from feedbench.workflow.plan import Plan
from feedbench.workflow.planning.dataset import Dataset, table_cost
from feedbench.workflow.tasks import CACHE, Cost, Stage, Task

READ = Stage("read_annotations", version=3)
WORKERS = Stage("summarise_workers")
FILTER = Stage("filter_samples", version=2)
SELECT = Stage("list_selected")

_TARGET = "annotations"
_NOT_RULES = {"enabled", "columns", "time_unit", *(field.name for field in fields(FlagLimits))}
# Without images the count is not known before reading. These bound it from the size of the input.
_BYTES_PER_RECORD, _IMAGENET_COUNT = 50, 1_281_167


def _find_annotations(plan: Plan, dataset: Dataset | None) -> Path | None:
    config = plan.config
    if config.annotations or dataset is None or dataset.annotations:
        return config.annotations or (dataset.annotations if dataset else None)
    if dataset.source.kind not in ("ffcv", "table"):
        return None
    held = dataset.summary.record_fields
    missing = [name for name in RECORD_COLUMNS if name not in held and name not in config.filter.columns]
    if missing and "selected" in held:
        plan.notices.append(
            f"{dataset.source.path} has `selected` but no {missing[0]}, so it is not filtered; see filter.columns."
        )
    if missing or isinstance(table := dataset.source.location, Path):
        return None if missing else Path(dataset.source.path)
    content, copy = table.read(), (dataset.listing.folder / "table" / table.name).absolute()
    if not copy.exists() or copy.read_bytes() != content:
        with replacing(copy) as partial:
            partial.write_bytes(content)
    return copy


def _content_digest(plan: Plan, path: Path) -> str:
    if not path.is_dir():
        return fingerprint(path)
    last = CACHE / READ.name / f"last-{digest(path)}.json"
    if plan.config.rescan or not last.exists():
        write_json(last, folder_digest(path))
    return str(read_json(last))


def _plan_reading(plan: Plan, path: Path, kind: str, dataset: Dataset | None, table: Cost) -> Task:
    columns = plan.config.filter.columns
    if dataset and str(path) == dataset.source.path:
        columns = {key: name for key, name in plan.config.source.columns.items() if key in ("path", "label")} | columns
    encoding = plan.config.text_encoding if kind == "table" else None
    settings = ReadingSettings(path, kind, columns, _content_digest(plan, path), plan.config.filter.time_unit, encoding)
    # An archive is unpacked by one process, which keeps only a few parsers busy.
    threads = {"folder": 16, "archive": 4}.get(kind, 1)
    memory_bytes = table.memory_bytes + (8 * path.stat().st_size if kind == "table" else 0)
    records = plan.add(READ, path.name, settings, cost=Cost(memory_bytes, 10 * table.seconds, threads))
    if dataset is None and kind == "table":
        # Only its columns tell whether there is a selected.txt.
        plan.make_now(records, lambda out: read_annotations(settings, out, threads))
    return records


def _plan_lists(plan: Plan, dataset: Dataset | None, kind: str, records: Task, filtered: Task, cost: Cost) -> None:
    own_paths = (records.out / "names.arrow").exists() if kind == "table" else kind != "ffcv"
    splits = [split for split in dataset.summary.splits if split and len(dataset.summary.splits) > 1] if dataset else []
    has_paths = dataset.summary.has_paths if dataset else own_paths
    needs = {"filter": filtered, **({"manifest": dataset.manifest} if dataset else {"records": records})}
    selected = plan.add(SELECT, "selected", SelectionSettings(has_paths, splits), needs, cost)
    for name in ("selected.npy", *["selected.txt"] * has_paths, *(f"selected_{split}.npy" for split in splits)):
        plan.publish(_TARGET, selected, name)


def plan_annotations(plan: Plan, dataset: Dataset | None) -> Task | None:
    """Returns the task that holds not_selected.npy, if there are annotations and the filter is enabled."""
    config, path = plan.config.filter, _find_annotations(plan, dataset)
    if path is None:
        plan.skipped[_TARGET] = "no `annotations` were given"
        if config.model_fields_set - {"enabled"}:
            plan.notices.append("The keys under `filter` have no effect, as there are no annotations.")
        return None
    kind = format_of(path)
    if kind == "hdf5" or path.suffix.lower() in (".xml", ".zip"):
        raise UserError(f"{path}: expected annotations as an FFCV file, a table, or a folder or .tar.gz of XML files.")
    guess = _IMAGENET_COUNT if path.is_dir() else min(path.stat().st_size // _BYTES_PER_RECORD, 4 * _IMAGENET_COUNT)
    cost = table_cost(dataset.summary.count if dataset else guess)

    records = _plan_reading(plan, path, kind, dataset, cost)
    workers = plan.add(WORKERS, "workers", WorkerSettings(FlagLimits.of(config)), {"records": records}, cost)
    rules = FilterConfig(**config.model_dump(exclude=_NOT_RULES, exclude_defaults=True))
    settings = FilterSettings(rules, dataset.source if dataset else None, path, kind)
    needs = {
        "records": records,
        "listing": dataset.listing if dataset else None,
        "workers": workers if config.exclude_flagged else None,
    }
    filtered = plan.add(FILTER, config.vote, settings, needs, cost)

    plan.publish(_TARGET, workers, "writer_statistics.csv")
    plan.publish(_TARGET, workers, "tables/annotation_totals.csv", "The annotations as a whole")
    plan.publish(_TARGET, workers, "tables/annotation_times.csv")
    plan.publish(_TARGET, workers, "tables/workers.csv", "Workers")
    plan.publish(_TARGET, filtered, "not_selected.npy")
    plan.publish(_TARGET, filtered, "tables/filter.csv", "Samples that each rule removed, per class")
    plan.publish(_TARGET, filtered, "tables/unused_annotations.csv", "Annotations that were not used")
    _plan_lists(plan, dataset, kind, records, filtered, cost)
    note = "The annotations are synthetic." if plan.config.demo else ""
    for name in ("annotation_times", "workers", "filter"):
        plan.figure(_TARGET, name, note)
    if not config.enabled:
        plan.notices.append("filter.enabled is false: the benchmarks and the export use every image.")
    return filtered if config.enabled else None
