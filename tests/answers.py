"""Recommendations from synthetic measurements."""

import json
from dataclasses import asdict

from rankings import BASELINE, ranked, repeats

from feedbench.studies.advice.capacity import TrainingJob
from feedbench.studies.advice.demand import Demand
from feedbench.studies.advice.pipeline import Pipeline
from feedbench.studies.advice.recommendation import decide
from feedbench.studies.advice.settings import Context, Node
from feedbench.studies.loaders.settings import Limits

NODE = Node(accelerators=1, cores=None, python_share=0.0)
ASSUMED = Demand(920, "assumed", "ResNet-50 on an A100", own=False)
STOCK = Pipeline()
FIELD = {
    BASELINE: [500, 510, 490],
    ("lmdb", "raw-256", "threads"): [9000, 9100, 8900],
    ("lmdb", "jpeg-256-90", "threads"): [3000, 3100, 2950],
    ("folder", "original", "threads"): [1000, 1030, 970],
}
LADDER = FIELD | {("lmdb", "jpeg-384-90", "threads"): [2000, 2030, 1980]}


def given(rate, **watched):
    return Demand(rate, "measured" if watched else "assumed", "advice.demand", True, **watched)


def advise(
    field=FIELD, demand=ASSUMED, node=NODE, goal="feed", pipeline=STOCK, change=lambda it: it, checked=(), **limits
):
    """As it is read back from recommendation.json."""
    ranking, rows = ranked(*(repeats(*each) for each in field.items()))
    quality = {"raw-256": {"psnr": 33.0, "detail_kept": 0.58}} if goal == "feed" else {}
    found = decide(change(ranking), rows, TrainingJob(demand, node), Limits(**limits), goal, pipeline, quality, checked)
    found |= asdict(Context("test", False, "train", 224, "auto", None, 0))
    return json.loads(json.dumps(found, allow_nan=False))
