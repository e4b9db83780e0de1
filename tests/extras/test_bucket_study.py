import json
from contextlib import chdir

import pytest
from in_process import InProcess
from s3 import upload_folder

from feedbench.studies.bucket.study import OBJECTS, SOURCE_LINK
from feedbench.workflow.planning.bucket import plan_bucket
from feedbench.workflow.planning.dataset import plan_sample


def measured(folder, proxy, **config):
    run = InProcess(folder, effort="quick", loaders={"size": 32}, storage_options=proxy.options, **config)
    with chdir(folder):
        plan_bucket(run.plan, plan_sample(run.plan, run.dataset, run.filtered))
    table = run.table("bucket.csv", ("epoch",))
    link = json.loads(run.path("tables/bucket.csv").with_name("link.json").read_text())
    return table, link


def test_a_source_alone_is_only_read(images, bucket, proxy, tmp_path):
    table, link = measured(tmp_path / "run", proxy, images=str(upload_folder(images, bucket)))
    assert {each.method for each in proxy.requests} <= {"GET", "HEAD"}
    assert table.loc[table["status"] == "ok", "reader"].tolist() == [SOURCE_LINK, OBJECTS, OBJECTS]
    assert link["source_samples_per_s"] == pytest.approx(table["samples_per_s"][0], rel=1e-3)
