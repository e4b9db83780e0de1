import os
import subprocess
import sys

import pytest
from workflows import stages

from feedbench.errors import UserError
from feedbench.files import read_json
from feedbench.studies.network.measure import member_from
from feedbench.studies.network.timing_table import read_timing_table
from feedbench.workflow.config import load_config

FIGURES = ("collectives", "timeline", "scaling", "sparsity")


def points_of(workspace):
    (file,) = (workspace.folder / "results/cache/predict_schedules").glob("*/out/scaling.json")
    summary = read_json(file)
    return summary, {point["ranks"]: point for point in summary["points"]}


def test_the_default_measures_two_local_ranks_and_forecasts_no_second_node(workspace):
    advice = {"accelerators": [1, 2, 4], "accelerators_per_node": 2}
    printed = workspace.run("network", effort="quick", advice=advice, training={"device": "cpu"})
    fits = workspace.table("network_fits.csv")
    assert set(zip(fits["source"], fits["collective"], fits["ranks"], strict=True)) == {
        ("loopback", "all_reduce", 2),
        ("loopback", "all_gather", 2),
    }
    # 100,858 parameters.
    assert workspace.table("layers.csv")["bytes"].sum() == 403_432
    assert len(workspace.table("schedules.csv")) == 10
    (profile,) = (workspace.folder / "results/cache/profile_gradients").glob("*/out/profile.json")
    ((ranks, slowdown),) = read_json(profile)["slowdowns"]
    assert ranks == 2
    assert workspace.table("schedules.csv")["slowdown"].tolist() == pytest.approx([slowdown] * 10)
    summary, points = points_of(workspace)
    assert (summary["own_model"], summary["own_network"], points[1]["efficiency"]) == (False, False, 1)
    assert 0 < points[2]["efficiency"] < 1
    assert points[4]["efficiency"] is None
    assert all(words in printed for words in ("loopback", "multi-node log", "accuracy is not modelled"))
    assert all(workspace.path(f"figures/{name}.png").exists() for name in FIGURES)


def test_tables_of_timings_and_layers_give_the_times_worked_by_hand(workspace):
    rows = "".join(f"all_reduce,2,2,{size},{0.01 + size * 1e-9}\n" for size in (10**power for power in range(3, 9)))
    (workspace.folder / "link.csv").write_text("collective,ranks,nodes,bytes,seconds\n" + rows)
    (workspace.folder / "layers.csv").write_text("name,bytes,backward_s\na,10000000,0.1\nb,20000000,0.1\n")
    network = {"logs": "link.csv", "layers": "layers.csv", "forward_s": 0.1, "topk_constant": "V100"}
    target = "results/run/tables/schedules.csv"
    assert stages(workspace.redone(target, network=network)) == {"fit_network", "predict_schedules"}
    times = workspace.table("schedules.csv").set_index("schedule")["iteration_s"]
    assert times[["no_overlap", "per_layer", "one_bucket", "optimum"]].tolist() == pytest.approx(
        [0.35, 0.32, 0.34, 0.32]
    )
    # A ring of four has three times the α and 1.5 times the β, so the last tensor takes 0.045.
    _, points = points_of(workspace)
    assert (points[2]["basis"], points[4]["basis"], points[4]["extrapolated"]) == ("measured", "fitted", True)
    assert points[4]["efficiency"] == pytest.approx(0.3 / 0.345)
    assert stages(workspace.redone(target, network={**network, "density": 0.1})) == {"predict_schedules"}


def test_the_target_needs_no_network_key_and_is_else_left_out(workspace):
    settings = {"training": {"model": "resnet18"}}
    assert "predict_schedules" in workspace.run("network", "--dry-run", **settings)
    assert "predict_schedules" not in workspace.run("--dry-run", **settings)


def test_srun_ranks_meet_in_a_file_and_write_a_table_that_loads(tmp_path):
    output = tmp_path / "timings.csv"
    options = ["--backend", "gloo", "--max-bytes", "4KiB", "--repeats", "2", "--seconds", "0.001", "--timeout", "90"]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("MASTER_", "RANK"))}
    step = {"SLURM_JOB_ID": "7", "SLURM_STEP_NUM_TASKS": "2", "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-m", "feedbench.network.measure", output, *options],
            env=inherited | step | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank},
        )
        for rank in "01"
    ]
    assert [rank.wait() for rank in ranks] == [0, 0]
    assert [
        (run.collective, run.ranks, run.nodes, sorted(size for size, _ in run.rows))
        for run in read_timing_table(output)
    ] == [(name, 2, 1, [1024, 1024, 2048, 2048, 4096, 4096]) for name in ("all_gather", "all_reduce")]
    # torch leaves the meeting file behind if two ranks close it at the same moment.
    assert {file.name for file in tmp_path.iterdir()} - {".feedbench-ranks-7-0-0"} == {output.name}


def test_torchrun_under_srun_counts_its_own_ranks(tmp_path):
    slurm = {"SLURM_JOB_ID": "7", "SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2", "SLURM_LOCALID": "0"}
    torchrun = {"RANK": "5", "WORLD_SIZE": "8", "LOCAL_RANK": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1"}
    member = member_from(slurm | torchrun, tmp_path / "out.csv", "gloo", 1)
    assert (member.rank, member.ranks, member.local_rank, member.store_file) == (5, 8, 1, None)
    with pytest.raises(UserError, match="start it with torchrun or srun"):
        member_from({}, tmp_path / "out.csv", "gloo", 1)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ({"logs": [{"path": ".", "collective": "allreduse"}]}, 'did you mean "all_reduce"'),
        ({"logs": [{"path": ".", "ranks": 2, "nodes": 4}]}, "2 ranks cannot run on 4 nodes"),
        ({"logs": "absent.log"}, "absent.log does not exist"),
        ({"forward_s": 1}, "no layers were given"),
        ({"density": 0}, "network.density"),
    ],
)
def test_bad_keys_are_refused(network, message):
    with pytest.raises(UserError, match=message):
        load_config({"network": network})
