"""Plans the recommendation, the forecast and its check."""

from feedbench.workflow.plan import Plan
from feedbench.workflow.planning.loaders import LoaderStudy
from feedbench.workflow.tasks import Cost, Stage, Task, register

RECOMMEND = register(
    Stage("recommend_loader", "feedbench.studies.advice.recommendation:recommend", version=3, kind="local")
)
CHECK = register(Stage("check_forecast", "feedbench.studies.advice.check:check_forecast", kind="timed"))
FORECAST = register(Stage("make_forecast", "feedbench.studies.advice.forecast:make_forecast", version=2, kind="local"))


def plan_advice(plan: Plan, loaders: LoaderStudy, training: Task | None, network: Task | None) -> Task:
    """Returns the task that holds recommendation.json."""
    config, given = plan.config, plan.config.advice
    # The demo's model and the demo's network say nothing about the user's, so they are not even waited for.
    training = training if config.training.own_input() and given.demand is None else None
    demand = given.model_dump(include={"demand", "network"})
    accelerators = given.accelerators_per_node or plan.site.gpus or 1
    node = {"accelerators": accelerators, "cores": given.cores_per_node, "python_share": given.python_share}
    context = {
        "machine": plan.site.machine,
        "demo": config.demo,
        **config.loaders.model_dump(include={"pipeline", "size", "interpolation", "transform"}),
    }
    limits = given.model_dump(include={"disk_budget", "min_psnr"})
    needs = {"loaders": loaders.tables, "training": training}
    answer = plan.add(RECOMMEND, "answer", demand | {"node": node, "limits": limits, "context": context}, needs)

    consumer = {
        "accelerators": accelerators,
        "python_share": given.python_share,
        "seconds": 5 * loaders.seconds,
        "fastest_only": config.effort == "quick",
    }
    check = plan.add(
        CHECK,
        "consumers",
        demand | consumer,
        {"finalists": loaders.finalists, "training": training},
        Cost(
            4e9 * accelerators + 2e8 * plan.site.cores,
            300 + 100 * loaders.seconds,
            gpus=min(accelerators, plan.site.gpus),
        ),
        unkeyed={"timeout_s": config.loaders.timeout_s},
    )
    forecast = plan.add(
        FORECAST,
        "forecast",
        {"node": node, "counts": sorted(set(given.accelerators))},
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
