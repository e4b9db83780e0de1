"""Plans the export. Its shards are added by a checkpoint, once the form is known."""

from pathlib import Path

from feedbench.errors import UserError
from feedbench.loading.encoding_names import parse_encoding
from feedbench.loading.stores import STORES
from feedbench.preparing.export.settings import (
    Choice,
    ExportSettings,
    FfcvDefaults,
    FormLimits,
    Hdf5Defaults,
    LoaderDefaults,
    ShardSettings,
)
from feedbench.terminal import tell
from feedbench.units import counted, format_bytes, format_seconds
from feedbench.workflow.plan import Plan
from feedbench.workflow.planner import Planner
from feedbench.workflow.planning.convert import rough_bytes, store_problem, write_options
from feedbench.workflow.planning.dataset import LONG_SECONDS, Dataset, decoding_seconds, table_cost
from feedbench.workflow.tasks import CACHE, RESULTS, Cost, Stage, Task

CHOOSE = Stage("choose_export", version=5)
SHARD = Stage("export_shard")
FINISH = Stage("finish_export")


def plan_export(plan: Plan, dataset: Dataset, filtered: Task | None, tables: Task, answer: Task) -> None:
    config, given, summary = plan.config, plan.config.export, dataset.summary
    named = bool(given.store and given.encoding)
    if given.encoding and not parse_encoding(given.encoding).fits(given.store or "ffcv"):
        raise UserError(f"config key export.encoding: only the ffcv store holds {given.encoding}.")
    if given.store and (problem := store_problem(plan, given.store)):
        raise UserError(f"config key export.store: {problem.removeprefix('not measured: ')}.")
    url = given.dir if isinstance(given.dir, str) else None
    parent = Path(plan.site.cache_dir, "uploads") if url else Path(given.dir or RESULTS / "exports")
    if given.dir and any(f"{given.dir}/".startswith(f"{each}/") for each in (dataset.source.path, CACHE.absolute())):
        raise UserError(f"config key export.dir: {given.dir} lies inside the images or the cache; choose another.")
    loaders = config.loaders
    hdf5 = Hdf5Defaults(loaders.hdf5.compression, loaders.hdf5.chunk_cache, loaders.hdf5.swmr)
    ffcv = FfcvDefaults(loaders.ffcv.order, loaders.ffcv.os_cache)
    defaults = LoaderDefaults(loaders.recipe_options, loaders.start_method, hdf5, ffcv)
    settings = ExportSettings(
        store=given.store,
        encoding=given.encoding,
        shard_samples=given.shard_samples,
        parent=parent,
        name=config.run_name,
        seed=config.seed,
        source=dataset.source,
        options={store: write_options(config, store) for store in STORES},
        limits=FormLimits(config.advice.disk_budget, config.advice.min_psnr),
        loader=defaults,
        url=url,
        storage_options=config.storage_options if url else {},
    )
    needs: dict[str, Task | None] = {"listing": dataset.listing, "manifest": dataset.manifest, "filter": filtered}
    needs |= {} if named else {"loaders": tables, "recommendation": answer}
    choice = plan.add(CHOOSE, "form", settings, needs, table_cost(summary.count))
    # At worst it packs every part into FFCV's one file.
    size = rough_bytes(parse_encoding(given.encoding or "raw-256"), summary.count, summary.bytes)
    cost = Cost(table_cost(summary.count).memory_bytes + 1e9, 30 + size / 1e8)
    plan.export = plan.add(FINISH, "export", needs={"choice": choice}, cost=cost)


def plan_shards(planner: Planner, settings: ExportSettings, choice: Choice, chooser: Task) -> list[Task]:
    """What the checkpoint `chooser` spawns."""
    memory_bytes = 2e9 + 12 * settings.source.max_pixels
    return [
        planner.add(
            SHARD,
            shard.name,
            ShardSettings(choice.folder, shard.split, shard.name, chooser.out),
            cost=Cost(memory_bytes, 20 + 2 * decoding_seconds(shard.count, shard.source_bytes), threads=4),
        )
        for shard in choice.shards
    ]


def tell_estimate(choice: Choice, url: str | None, cores: int) -> None:
    if url and not choice.finished:
        size, requests = format_bytes(choice.expected_bytes), counted(choice.requests, "request")
        tell(f"Estimate: the export uploads about {size} to {url}, in at least {requests}.")
    seconds = 1.5 * sum(decoding_seconds(shard.count, shard.source_bytes) for shard in choice.shards)
    if seconds > LONG_SECONDS and not choice.finished:
        time, size = format_seconds(seconds / cores), format_bytes(choice.expected_bytes)
        tell(f"Estimate: the export takes about {time} on {cores} cores, and {size}.")
