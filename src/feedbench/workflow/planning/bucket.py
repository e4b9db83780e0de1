"""Plans the bucket study, for a source or an export at a URL."""

from feedbench.studies.bucket.settings import BucketSettings
from feedbench.workflow.plan import Plan
from feedbench.workflow.planning.convert import write_options
from feedbench.workflow.planning.dataset import Sample
from feedbench.workflow.tasks import Cost, Stage, Task

MEASURE = Stage("measure_bucket", libraries=("fsspec", "s3fs", "litdata", "torch"), timed=True, bulk=True)
_ROUNDS = {"quick": 1, "standard": 3, "thorough": 5}


def plan_bucket(plan: Plan, sample: Sample) -> Task | None:
    config, source = plan.config, sample.dataset.source
    scratch = config.export.dir if isinstance(config.export.dir, str) else None
    if not (source.remote or scratch):
        return None
    settings = BucketSettings(
        source=source,
        scratch=scratch,
        storage_options=config.storage_options,
        options=write_options(config, "hdf5_packed"),
        size=config.loaders.size,
        rounds=_ROUNDS[config.effort],
        seed=config.seed,
        machine=plan.site.machine,
        timeout_s=config.loaders.timeout_s,
    )
    cost = Cost(4e9 + 2e8 * plan.site.cores, 120 + settings.rounds * (60 + sample.most / 20))
    task = plan.add(MEASURE, "readers", settings, {"listing": sample.dataset.listing, "sample": sample.task}, cost)
    plan.publish("loaders", task, "tables/bucket.csv", "Reading the sample from the bucket")
    return task
