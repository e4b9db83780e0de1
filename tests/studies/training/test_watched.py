import json

import pytest
from studies_in_process import StudiesInProcess

from feedbench.files import read_json
from feedbench.loading.watching.log import Watched

# 640 samples in 2 s of steps and 6 s of waiting.
LOOP = Watched(10, 640, 64, 2.0, 6.0, 0.0, "cuda", 0, 1, workers=4, cores=8, started=1.0, ended=9.0)


@pytest.mark.parametrize("beside_runs", [False, True])
def test_a_watched_loop_gives_the_demand_and_todays_utilisation(tmp_path, beside_runs):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/vit.log").write_text(json.dumps(LOOP.row()) + "\n")
    if beside_runs:
        (tmp_path / "logs/other.csv").write_text("batch_size,ips\n8,50\n16,80\n32,100\n")
    run = StudiesInProcess(tmp_path, training={"logs": "logs"})
    watched, *fitted = read_json(run.path("tables/training_watched.csv").with_name("demand.json"))
    expected = {"network": "vit", "samples_per_s": 320, "utilisation": 0.25, "workers": 4, "basis": "measured"}
    assert watched.items() >= expected.items()
    assert [entry["network"] for entry in fitted] == ["other"] * beside_runs
    assert ("step_time" in run.plan.figures) == beside_runs
