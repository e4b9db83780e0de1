"""Plans the comparison of the encodings, the recommendation, the forecast and its check."""

from feedbench.loading.recipes.views import PIPELINE_KEYS
from feedbench.plugins import source_digest
from feedbench.studies.advice.settings import (
    DOUBTED,
    CheckSettings,
    Context,
    ForecastSettings,
    Node,
    QualitySettings,
    RecommendSettings,
    names_a_function,
)
from feedbench.studies.loaders.settings import Limits
from feedbench.workflow import efforts
from feedbench.workflow.plan import Plan
from feedbench.workflow.planner import Needs
from feedbench.workflow.planning.convert import CODECS, ENCODE
from feedbench.workflow.planning.dataset import Dataset
from feedbench.workflow.planning.finalists import CONFIRM, measure_again
from feedbench.workflow.planning.in_place import listing_keys
from feedbench.workflow.planning.loaders import LoaderStudy
from feedbench.workflow.tasks import Cost, Stage, Task

QUALITY = Stage("measure_quality", version=2, libraries=CODECS)
RECOMMEND = Stage("recommend_loader", version=6)
CHECK = Stage("check_forecast", version=4, timed=True)
FORECAST = Stage("make_forecast", version=4)

# Agreement is a share of crops, whose interval narrows more slowly than that of their detail.
_LEAST_PROBED = 256


def plan_quality(plan: Plan, sample: Task, recipe: Task | None) -> Task:
    config, measured, probe = plan.config, plan.config.loaders, plan.config.advice.probe_model
    own_model = probe is not None and names_a_function(probe)
    settings = QualitySettings(
        count=max(config.by_effort(efforts.QUALITY_PICTURES), _LEAST_PROBED * bool(probe)),
        pipeline=measured.pipeline,
        size=measured.size,
        crops=measured.model_dump(include=PIPELINE_KEYS, exclude_defaults=True),
        interpolation=measured.interpolation,
        seed=config.seed,
        options=measured.recipe_options,
        code=[each for function in measured.recipe_functions for each in source_digest(function)],
        probe_model=probe,
        probe_code=source_digest(probe) if probe and own_model else [],
        demo=config.demo,
    )
    parts = [task for task in plan.tasks if task.stage == ENCODE.name]
    needs: Needs = {"sample": sample, "parts": parts, "recipe": recipe}
    cost = Cost(4e9, 60 + settings.count * (5 if probe else 0.3), threads=4 if probe else 1)
    quality = plan.add(QUALITY, "crops", settings, needs, cost, ["timm"] * bool(probe and not own_model))
    plan.publish("convert", quality, "tables/quality.csv", "What each encoding costs the delivered crops")
    plan.publish("convert", quality, "tables/quality_crops.npz")
    plan.figure("convert", "quality", "No model was trained.")
    return quality


def plan_advice(
    plan: Plan,
    dataset: Dataset,
    loaders: LoaderStudy,
    training: Task | None,
    network: Task | None,
    bucket: Task | None = None,
) -> Task:
    """Returns the task that holds recommendation.json."""
    config, given = plan.config, plan.config.advice
    # The demo's model and the demo's network say nothing about the user's, so they are not even waited for.
    training = training if config.training.own_input() and given.demand is None else None
    accelerators, measured = given.accelerators_per_node or plan.site.gpus or 1, config.loaders
    node = Node(accelerators, given.cores_per_node, given.python_share)
    keys = listing_keys(dataset.source)
    arguments = {key: value for key, value in measured.recipe_options.items() if key in measured.model_fields_set}
    context = Context(
        plan.site.machine,
        config.demo,
        measured.pipeline,
        measured.size,
        measured.interpolation,
        measured.transform,
        len(measured.views or ()),
        0 if {"size", "views"} & measured.model_fields_set else dataset.typical_side,
        None if keys is None else dataset.source.path,
        arguments | ({"fields": dataset.source.moved} if dataset.source.moved else {}),
        source=keys or {},
    )
    limits, quality = Limits(given.disk_budget, given.min_psnr), plan_quality(plan, loaders.sample, loaders.recipe)
    seconds = config.by_effort(efforts.CHECK_SECONDS)
    consumer = CheckSettings(
        demand=given.demand,
        network=given.network,
        accelerators=accelerators,
        python_share=given.python_share,
        limits=limits,
        seconds=seconds,
        with_fastest=config.effort != "quick",
        gpu=plan.site.gpus > 0 and config.training.device != "cpu",
        timeout_s=measured.timeout_s,
    )
    check = plan.add(
        CHECK,
        "consumers",
        consumer,
        {"loaders": loaders.tables, "finalists": loaders.finalists, "training": training},
        Cost(
            4e9 * accelerators + 2e8 * plan.site.cores,
            300 + 50 * seconds,
            gpus=min(accelerators, plan.site.gpus),
        ),
    )
    wanted = RecommendSettings(given.demand, given.network, node, limits, context, given.goal, measured.remeasure)
    needs: Needs = {"loaders": loaders.tables, "quality": quality, "check": check, "training": training}
    answer = plan.add(RECOMMEND, "answer", wanted, {**needs, "recipe": loaders.recipe})
    if measured.remeasure and answer.marker.exists() and (answer.out / DOUBTED).exists():
        # Either of the two may have been disturbed.
        measure_again(plan, check, CONFIRM, CHECK)
    forecast = plan.add(
        FORECAST,
        "forecast",
        ForecastSettings(node, sorted(set(given.accelerators)), config.export.shard_samples),
        {
            "sample": loaders.sample,
            "loaders": loaders.tables,
            "recommendation": answer,
            "network": None if config.demo else network,
            "bucket": bucket,
        },
    )
    plan.publish("advice", forecast, "tables/forecast.csv", "Forecast")
    plan.publish("advice", check, "tables/forecast_check.csv", "The forecast beside a simulated training loop")
    plan.publish("advice", forecast, "tables/utilisation.csv")
    plan.publish("advice", answer, "recommendation.json")
    plan.figure("advice", "forecast", f"{plan.site.machine}.")
    return answer
