"""Plans the conversion of the benchmark sample: each encoding once, and a pack for each store in it."""

from dataclasses import dataclass

from feedbench.digests import library_version
from feedbench.errors import UserError
from feedbench.loading.encoding_names import Encoding, parse_encoding
from feedbench.loading.stores import STORES
from feedbench.preparing.encoding.settings import (
    MissingStore,
    PackSettings,
    PartSettings,
    StoreTableSettings,
    WriteOptions,
)
from feedbench.units import format_bytes, format_seconds
from feedbench.workflow import efforts
from feedbench.workflow.config import Config
from feedbench.workflow.plan import Plan
from feedbench.workflow.planner import Needs
from feedbench.workflow.planning.dataset import LONG_SECONDS, Sample
from feedbench.workflow.tasks import Cost, Stage, Task

CODECS = ("pillow", "opencv", "simplejpeg")
ENCODE = Stage("encode_part", libraries=CODECS, bulk=True)
PACK = Stage("pack_store", bulk=True)
LIST = Stage("list_stores", version=2)

_PART_SAMPLES = 4096


@dataclass(frozen=True)
class Converted:
    store: str
    encoding: str
    parts: list[Task]
    pack: Task | None
    problem: str = ""
    """Why there is no pack."""


def missing_libraries(plan: Plan, libraries: tuple[str, ...]) -> list[str]:
    return [] if plan.site.environment else [name for name in libraries if not library_version(name)]


def write_options(config: Config, store: str) -> WriteOptions:
    return WriteOptions(config.loaders.hdf5.compression if store == "hdf5" else None)


def rough_bytes(encoding: Encoding, count: int, source_bytes: float) -> float:
    """Before any picture has been opened: for pictures of 4 to 3 that take a tenth of their pixels as files."""
    if encoding.family == "original":
        return source_bytes
    pixels = 10 * source_bytes if encoding.side is None else min(10 * source_bytes, count * 4 * encoding.side**2)
    return pixels * (1 - 0.88 * encoding.jpeg_share)


def _pairs(config: Config) -> list[tuple[str, str]]:
    given = config.loaders
    encodings = given.encodings or config.by_effort(efforts.LOADER_ENCODINGS)
    stores = given.stores or config.by_effort(efforts.LOADER_STORES)
    pairs = [(store, name) for name in encodings for store in stores if parse_encoding(name).fits(store)]
    if config.effort == "quick" and not (given.stores or given.encodings):
        pairs = [(store, name) for store, name in pairs if store == "hdf5_packed" or name == encodings[store == "ffcv"]]
    if unfit := [name for name in given.encodings or [] if not any(name == pair[1] for pair in pairs)]:
        raise UserError(
            f"config key loaders.encodings: only the ffcv store holds {unfit[0]}; add it to loaders.stores."
        )
    return list(dict.fromkeys(pairs))


def plan_conversion(plan: Plan, sample: Sample) -> tuple[list[Converted], Task]:
    """What is converted, and the task that holds stores.csv."""
    config, converted, waiting_bytes = plan.config, [], 0.0
    parts: dict[str, list[Task]] = {}
    for store, name in _pairs(config):
        encoding = parse_encoding(name)
        if missing := missing_libraries(plan, STORES[store].libraries):
            problem = f"not measured: {missing[0]} is not installed; run pip install {missing[0]}"
            converted.append(Converted(store, name, [], None, problem))
            continue
        if name not in parts:
            parts[name] = _plan_parts(plan, sample, encoding)
        size = rough_bytes(encoding, sample.most, min(sample.bytes, config.loaders.sample_bytes))
        pack = plan.add(
            PACK,
            f"{store}-{name}",
            PackSettings(store, name, write_options(config, store)),
            {"sample": sample.task, "parts": parts[name]},
            Cost(1.5e9 + 500 * sample.most, 10 + size / 5e7 + sample.most / 1e3),
            STORES[store].libraries,
        )
        converted.append(Converted(store, name, parts[name], pack))
        waiting_bytes += 0 if plan.settle(pack) else size

    seconds = sample.dataset.decoding_seconds(sample.most) * len(parts) + waiting_bytes / 2e8
    if waiting_bytes and (seconds > LONG_SECONDS or waiting_bytes > 5e9):
        plan.estimates[PACK.name] = (
            f"Estimate: converting the sample takes about {format_seconds(seconds / plan.site.cores)} and "
            f"{format_bytes(waiting_bytes * 1.15)} in {plan.site.cache_dir}."
        )
    absent = [MissingStore(each.store, each.encoding, each.problem) for each in converted if each.problem]
    needs: Needs = {
        "sample": sample.task,
        "parts": [part for group in parts.values() for part in group],
        "packs": [each.pack for each in converted if each.pack],
    }
    table = plan.add(LIST, "stores", StoreTableSettings(absent, config.demo), needs)
    plan.publish("convert", table, "tables/stores.csv", "The sample in each store and encoding")
    plan.publish("convert", table, "tables/previews.npz")
    plan.figure("convert", "encodings")
    return converted, table


def _plan_parts(plan: Plan, sample: Sample, encoding: Encoding) -> list[Task]:
    cost = Cost(4e9, 10 + 2 * sample.dataset.decoding_seconds(min(sample.most, _PART_SAMPLES)), threads=4)
    seed = plan.config.seed if encoding.family == "mixed" else 0
    return [
        plan.add(
            ENCODE,
            f"{encoding.name}-{start}",
            PartSettings(encoding.name, start, start + _PART_SAMPLES, seed),
            {"sample": sample.task},
            cost,
        )
        for start in range(0, sample.most, _PART_SAMPLES)
    ]
