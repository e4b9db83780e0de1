"""Plans the network study: timings, their fits, the model's profile and the predictions."""

from collections import Counter
from pathlib import Path

from feedbench.digests import fingerprint
from feedbench.errors import UserError
from feedbench.files import files_under
from feedbench.studies.network.config import NetworkLog
from feedbench.studies.network.settings import (
    LOOPBACK_NOTE,
    CollectiveSettings,
    FitSettings,
    GradientSettings,
    LogEntry,
    LogFacts,
    MessageGrid,
    PredictionSettings,
)
from feedbench.studies.training.settings import model_settings
from feedbench.studies.workload.settings import BUILT_IN_NOTE
from feedbench.workflow import efforts
from feedbench.workflow.plan import Plan
from feedbench.workflow.tasks import Cost, Stage, Task

MEASURE = Stage("measure_collectives", version=2, libraries=("torch",), timed=True)
PROFILE = Stage("profile_gradients", version=3, timed=True)
FIT = Stage("fit_network", version=4, libraries=("numpy",))
PREDICT = Stage("predict_schedules", version=3)

MAX_FILES = 200
_MOST_CPU_RANKS = 16
_LOG_SUFFIXES = (".log", ".out", ".txt", ".csv", ".tsv", ".json", ".jsonl", ".parquet", ".gz")
_CAPTIONS = {
    "network_fits": "Fitted collectives: α + β·bytes in each size range",
    "schedules": "Predicted iteration time by schedule",
    "scaling": "Predicted scaling of DDP",
    "selection": "Selecting gradient values: time and achieved density",
}


def _files_of(plan: Plan, log: NetworkLog) -> list[Path]:
    if not log.path.is_dir():
        return [log.path]
    files = files_under(log.path)
    visible = [file for file in files if not any(part.startswith(".") for part in file.relative_to(log.path).parts)]
    logs = [
        file
        for file in visible
        if file.suffix.lower() in _LOG_SUFFIXES and not file.name.upper().startswith(("README", "LICENSE"))
    ]
    if not logs:
        raise UserError(f"{log.path}: no file ends in {', '.join(_LOG_SUFFIXES)}; name the logs in network.logs.")
    if others := sorted(set(visible) - set(logs)):
        names = ", ".join(file.name for file in others[:3]) + (f" and {len(others) - 3} more" if others[3:] else "")
        plan.notices.append(f"{log.path}: {names} not read, as not named like a log.")
    return logs


def _log_entries(plan: Plan) -> list[LogEntry]:
    """An entry per file. One that is named by itself keeps its own keys, also if its folder is named too."""
    given = plan.config.network.logs or []
    named = {log.path: log for log in given}
    logs = {file: named.get(file, log) for log in given for file in _files_of(plan, log)}
    if len(logs) > MAX_FILES:
        raise UserError(f"config key network.logs: {len(logs):,} files, and the limit is {MAX_FILES}; give fewer.")
    names = Counter(file.name for file in logs)
    return [
        LogEntry(
            LogFacts(file, log.ranks, log.nodes, log.collective),
            source=file.name if names[file.name] == 1 else str(file),
            content=fingerprint(file),
        )
        for file, log in logs.items()
    ]


def _usable_gpus(plan: Plan) -> int:
    return 0 if plan.config.training.device == "cpu" else plan.site.gpus


def _local_counts(plan: Plan) -> list[int]:
    """The wanted rank counts that fit this machine, or else the nearest that does."""
    gpus = _usable_gpus(plan)
    most = gpus if gpus > 1 else min(max(plan.site.cores, 4), _MOST_CPU_RANKS)
    wanted = sorted(set(plan.config.network.ranks or [2]))
    return [count for count in wanted if 1 < count <= most] or [max(gpus, 2) if wanted[-1] > 1 else 2]


def _plan_measurement(plan: Plan, ranks: int) -> Task:
    config, gpus = plan.config, _usable_gpus(plan)
    grid = MessageGrid(
        most_bytes=config.by_effort(efforts.MESSAGE_MIB) * 2**20,
        repeats=config.by_effort(efforts.COLLECTIVE_REPEATS),
        seconds=config.by_effort(efforts.COLLECTIVE_SECONDS),
        device="auto" if gpus >= ranks else "cpu",
    )
    cost = Cost(1e9 + ranks * 1.5e9, (5 + 50 * grid.repeats * grid.seconds) * ranks, gpus=ranks if gpus >= ranks else 0)
    settings = CollectiveSettings(ranks, grid, config.network.timeout_s, gpu=gpus >= ranks)
    return plan.add(MEASURE, f"{ranks}-ranks", settings, cost=cost)


def _plan_profile(plan: Plan, local_counts: list[int], per_node: int) -> Task | None:
    """A rank gets its share of the cores. With a table of layers, only the top-k constant is left to measure.

    Loopback ranks that train on the CPU slow each other, so the model is also timed on all of them side by side.
    """
    config, network, training = plan.config, plan.config.network, plan.config.training
    if network.layers and network.topk_constant:
        return None
    gpu = training.device == "cuda" or _usable_gpus(plan) > 0
    model = None if network.layers else model_settings(training, gpu)
    together = local_counts if model and not _usable_gpus(plan) else []
    settings = GradientSettings(
        model=model,
        side_by_side=together,
        batch_size=network.batch_size if model else None,
        optimizer=training.optimizer if model else None,
        device=training.device,
        threads=max(plan.site.cores // max(local_counts, default=per_node), 1),
        densities=[network.density, 0.001, 0.01, 0.1],
        seconds=config.by_effort(efforts.GRADIENT_SECONDS),
        timeout_s=network.timeout_s,
        gpu=gpu,
    )
    own = bool(model and training.model)
    memory_bytes = (2e9 + own * (4e9 + 2e8 * network.batch_size)) * max(together, default=1)
    cost = Cost(memory_bytes, (20 + 280 * own) * (1 + len(together)), gpus=min(_usable_gpus(plan), 1))
    name, libraries = (model.name, model.libraries) if model else ("top-k", ("torch",))
    return plan.add(PROFILE, name, settings, cost=cost, libraries=libraries)


def plan_network(plan: Plan) -> Task | None:
    """The task that holds scaling.json, if the study is among the chosen ones. Its target can be made in any case."""
    config, network = plan.config, plan.config.network
    own_network = bool(network.logs or network.preset)
    per_node = config.advice.accelerators_per_node or plan.site.gpus or 1
    counts = [] if own_network else _local_counts(plan)
    reading = (per_node, config.text_encoding) if network.logs else (None, None)
    sources = FitSettings(_log_entries(plan), network.preset, *reading)
    measured = [_plan_measurement(plan, count) for count in counts]
    fits = plan.add(FIT, network.own_input() or network.preset or "loopback", sources, {"measured": measured})
    profile = _plan_profile(plan, counts, per_node)

    if network.layers and not network.layers.is_file():
        raise UserError(f"config key network.layers: {network.layers} is not a file; name the table itself.")
    settings = PredictionSettings(
        ranks=network.ranks,
        density=network.density,
        layers=network.layers,
        forward_s=network.forward_s,
        topk_constant=network.topk_constant,
        content=fingerprint(network.layers) if network.layers else None,
        model=network.layers.name if network.layers else model_settings(config.training).name,
        batch_size=None if network.layers else network.batch_size,
        own_model=bool(network.layers or config.training.model),
        own_network=own_network,
        accelerators=sorted(set(config.advice.accelerators)),
        per_node=per_node,
        given_per_node=config.advice.accelerators_per_node,
        text_encoding=config.text_encoding if network.layers else None,
    )
    predictions = plan.add(PREDICT, settings.model, settings, {"fits": fits, "profile": profile})

    tables = dict.fromkeys(("network_fits", "collectives"), fits)
    if profile:
        tables |= dict.fromkeys(("topk",) if network.layers else ("layers", "topk", "selection"), profile)
    tables |= dict.fromkeys(("schedules", "buckets", "scaling", "timeline", "sparsity", "layer_densities"), predictions)
    for name, task in tables.items():
        plan.publish("network", task, f"tables/{name}.csv", _CAPTIONS.get(name, ""))
    for name in ("collectives", "timeline", "scaling", "sparsity"):
        notes = [] if own_network else [LOOPBACK_NOTE]
        notes += [] if settings.own_model or name == "collectives" else [BUILT_IN_NOTE]
        plan.figure("network", name, " ".join(notes))
    return predictions if "network" in config.selected_studies else None
