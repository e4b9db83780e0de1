"""Plans the conversion of the benchmark sample: each encoding once, and a pack for each pair that is screened."""

from collections.abc import Sequence
from dataclasses import dataclass

from feedbench.digests import library_version
from feedbench.errors import UserError
from feedbench.loading.encoding_names import Encoding, parse_encoding
from feedbench.loading.engines import store_engines
from feedbench.loading.extras import EXTRAS, install_hint
from feedbench.loading.stores import STORES
from feedbench.preparing.encoding.settings import (
    MissingStore,
    PackSettings,
    PartSettings,
    StoreTableSettings,
    WriteOptions,
)
from feedbench.studies.loaders.factors import screened_pairs
from feedbench.studies.loaders.trial import IN_PLACE
from feedbench.units import format_bytes, format_seconds
from feedbench.workflow import efforts
from feedbench.workflow.config import Config
from feedbench.workflow.plan import Plan
from feedbench.workflow.planner import Needs, Planner
from feedbench.workflow.planning.dataset import LONG_SECONDS, Sample
from feedbench.workflow.tasks import Cost, Stage, Task

CODECS = ("pillow", "opencv", "simplejpeg")
ENCODE = Stage("encode_part", version=2, libraries=CODECS, bulk=True)
PACK = Stage("pack_store", bulk=True)
LIST = Stage("list_stores", version=2)

_PART_SAMPLES = 4096
# An encoding names the short side, and the source's typical side is the long one.
_LONG_OVER_SHORT = 1.25


@dataclass(frozen=True)
class Converted:
    store: str
    encoding: str
    parts: list[Task]
    pack: Task | None
    problem: str = ""
    """Why there is no pack."""


def missing_libraries(plan: Plan, libraries: tuple[str, ...]) -> list[str]:
    """The rules' own environment has every library but the extras."""
    return [name for name in libraries if (name in EXTRAS if plan.site.environment else not library_version(name))]


def write_options(config: Config, store: str) -> WriteOptions:
    return WriteOptions(config.loaders.hdf5.compression if store == "hdf5" else None)


def rough_bytes(encoding: Encoding, count: int, source_bytes: float) -> float:
    """Before any picture has been opened: for pictures of 4 to 3 that take a tenth of their pixels as files."""
    if encoding.keeps_files:
        return source_bytes
    pixels = 10 * source_bytes if encoding.side is None else min(10 * source_bytes, count * 4 * encoding.side**2)
    return pixels * encoding.raw_share * (1 - 0.88 * encoding.jpeg_share)


def _usual_encodings(config: Config, sample: Sample) -> list[str]:
    larger = config.by_effort(efforts.LARGER_COPIES)
    held = [
        name for name in larger if sample.dataset.typical_side >= _LONG_OVER_SHORT * (parse_encoding(name).side or 0)
    ]
    return [*config.by_effort(efforts.LOADER_ENCODINGS), *held]


def all_pairs(config: Config, sample: Sample) -> list[tuple[str, str]]:
    """Each store in each encoding that it can hold."""
    given = config.loaders
    encodings = given.encodings or _usual_encodings(config, sample)
    usual = config.by_effort(efforts.LOADER_STORES)
    stores = given.stores or [
        each for each in usual if each not in EXTRAS or set(store_engines(each)) & set(given.engines)
    ]
    pairs = [
        (store, name)
        for name in encodings
        for store in stores
        if store != IN_PLACE and parse_encoding(name).fits(store)
    ]
    if unfit := [name for name in given.encodings or [] if not any(name == pair[1] for pair in pairs)]:
        holding = " or ".join(store for store in STORES if parse_encoding(unfit[0]).fits(store))
        raise UserError(
            f"config key loaders.encodings: {unfit[0]} needs the store {holding}; add it to loaders.stores."
        )
    return list(dict.fromkeys(pairs))


def tries_everything(config: Config) -> bool:
    """Who names both the stores and the encodings wants to see each pair."""
    return config.loaders.search == "grid" or bool(config.loaders.stores and config.loaders.encodings)


def store_problem(plan: Plan, store: str) -> str:
    missing = missing_libraries(plan, STORES[store].libraries)
    return f"not measured: {install_hint(missing[0])}" if missing else ""


def pair_problem(plan: Plan, store: str, encoding: str) -> str:
    """Why the pair cannot be written here, or nothing."""
    missing = "" if plan.site.environment else parse_encoding(encoding).missing()
    return store_problem(plan, store) or (missing and f"not measured: {missing}")


def add_pack(planner: Planner, settings: PackSettings, sample: Task, parts: Sequence[Task], cost: Cost) -> Task:
    name, needs = f"{settings.store}-{settings.encoding}", dict[str, Task | Sequence[Task]](sample=sample, parts=parts)
    return planner.add(PACK, name, settings, needs, cost, STORES[settings.store].libraries)


def plan_conversion(plan: Plan, sample: Sample) -> tuple[list[Converted], Task]:
    """What is converted, and the task that holds stores.csv."""
    config, converted, waiting_bytes = plan.config, [], 0.0
    parts: dict[str, list[Task]] = {}
    pairs = all_pairs(config, sample)
    if not tries_everything(config):
        absent_stores = {store for store, _ in pairs if store_problem(plan, store)}
        pairs = screened_pairs(pairs, absent_stores, config.loaders.engines)
    # A job starts up on one core, so few cores are better shared out among the encodings.
    threads = min(4, -(-plan.site.cores // max(1, len({name for _, name in pairs}))))
    for store, name in pairs:
        encoding = parse_encoding(name)
        if problem := pair_problem(plan, store, name):
            converted.append(Converted(store, name, [], None, problem))
            continue
        if name not in parts:
            parts[name] = _plan_parts(plan, sample, encoding, threads)
        size = rough_bytes(encoding, sample.most, min(sample.bytes, config.loaders.sample_bytes))
        cost = Cost(1.5e9 + 500 * sample.most, 10 + size / 5e7 + sample.most / 1e3)
        pack = add_pack(plan, PackSettings(store, name, write_options(config, store)), sample.task, parts[name], cost)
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


def _plan_parts(plan: Plan, sample: Sample, encoding: Encoding, threads: int) -> list[Task]:
    cost = Cost(4e9, 10 + 2 * sample.dataset.decoding_seconds(min(sample.most, _PART_SAMPLES)), threads)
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
