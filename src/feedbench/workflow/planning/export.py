"""Plans the export. Its shards are added by a checkpoint, once the form is known."""

from typing import Any

from feedbench.errors import UserError
from feedbench.loading.encoding_names import parse_encoding
from feedbench.loading.stores import STORES
from feedbench.settings import as_plain
from feedbench.workflow.plan import Plan
from feedbench.workflow.planning.convert import rough_bytes, write_options
from feedbench.workflow.planning.dataset import Dataset, table_cost
from feedbench.workflow.tasks import CACHE, RESULTS, Cost, Stage, Task, register

CHOOSE = register(
    Stage("choose_export", "feedbench.preparing.export.choice:choose_export", version=2, kind="checkpoint")
)
SHARD = register(Stage("export_shard", "feedbench.preparing.export.writing:export_shard"))
FINISH = register(Stage("finish_export", "feedbench.preparing.export.writing:finish_export"))


def plan_export(plan: Plan, dataset: Dataset, filtered: Task | None, tables: Task, answer: Task) -> None:
    config, given, summary = plan.config, plan.config.export, dataset.summary
    named = bool(given.store and given.encoding)
    if given.encoding and not parse_encoding(given.encoding).fits(given.store or "ffcv"):
        raise UserError(f"config key export.encoding: only the ffcv store holds {given.encoding}.")
    parent = given.dir or RESULTS / "exports"
    if given.dir and any(given.dir.is_relative_to(each) for each in (dataset.source.path, CACHE.absolute())):
        raise UserError(f"config key export.dir: {given.dir} lies inside the images or the cache; choose another.")
    settings = {
        **given.model_dump(include={"store", "encoding", "shard_samples"}),
        "parent": str(parent),
        "name": config.run_name,
        "seed": config.seed,
        "source": vars(dataset.source),
        "options": {store: as_plain(write_options(config, store)) for store in STORES},
        "limits": config.advice.model_dump(include={"disk_budget", "min_psnr"}),
        "loader": config.loaders.model_dump(
            include={"pipeline", "size", "interpolation", "start_method", "hdf5", "ffcv"}
        ),
    }
    needs: dict[str, Any] = {"listing": dataset.listing, "manifest": dataset.manifest, "filter": filtered}
    needs |= {} if named else {"loaders": tables, "recommendation": answer}
    choice = plan.add(CHOOSE, "form", settings, needs, table_cost(summary.count))
    # At worst it packs every part into FFCV's one file.
    size = rough_bytes(parse_encoding(given.encoding or "raw-256"), summary.count, summary.bytes)
    cost = Cost(table_cost(summary.count).memory_bytes + 1e9, 30 + size / 1e8)
    plan.export = plan.add(FINISH, "export", needs={"choice": choice}, cost=cost)
