"""Plans the recommendation, the forecast and its check."""

from feedbench.studies.advice.settings import CheckSettings, Context, ForecastSettings, Node, RecommendSettings
from feedbench.studies.loaders.settings import Limits
from feedbench.workflow.plan import Plan
from feedbench.workflow.planning.loaders import LoaderStudy
from feedbench.workflow.tasks import Cost, Stage, Task

RECOMMEND = Stage("recommend_loader", version=3)
CHECK = Stage("check_forecast", timed=True)
FORECAST = Stage("make_forecast", version=2)


def plan_advice(plan: Plan, loaders: LoaderStudy, training: Task | None, network: Task | None) -> Task:
    """Returns the task that holds recommendation.json."""
    config, given = plan.config, plan.config.advice
    # The demo's model and the demo's network say nothing about the user's, so they are not even waited for.
    training = training if config.training.own_input() and given.demand is None else None
    accelerators, measured = given.accelerators_per_node or plan.site.gpus or 1, config.loaders
    node = Node(accelerators, given.cores_per_node, given.python_share)
    context = Context(
        plan.site.machine, config.demo, measured.pipeline, measured.size, measured.interpolation, measured.transform
    )
    wishes = RecommendSettings(given.demand, given.network, node, Limits(given.disk_budget, given.min_psnr), context)
    answer = plan.add(RECOMMEND, "answer", wishes, {"loaders": loaders.tables, "training": training})

    consumer = CheckSettings(
        demand=given.demand,
        network=given.network,
        accelerators=accelerators,
        python_share=given.python_share,
        seconds=5 * loaders.seconds,
        fastest_only=config.effort == "quick",
        timeout_s=measured.timeout_s,
    )
    check = plan.add(
        CHECK,
        "consumers",
        consumer,
        {"finalists": loaders.finalists, "training": training},
        Cost(
            4e9 * accelerators + 2e8 * plan.site.cores,
            300 + 100 * loaders.seconds,
            gpus=min(accelerators, plan.site.gpus),
        ),
    )
    forecast = plan.add(
        FORECAST,
        "forecast",
        ForecastSettings(node, sorted(set(given.accelerators))),
        {
            "loaders": loaders.tables,
            "recommendation": answer,
            "check": check,
            "network": None if config.demo else network,
        },
    )
    plan.publish("advice", forecast, "tables/forecast.csv", "Forecast")
    plan.publish("advice", forecast, "tables/forecast_check.csv", "The forecast beside a measured consumer")
    plan.publish("advice", answer, "recommendation.json")
    plan.figure("advice", "forecast", f"{plan.site.machine}.")
    return answer
