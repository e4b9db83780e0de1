"""`./check cluster` starts the Slurm that these tests need."""

import os
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import psutil
import pytest
from pictures import make_class_folders
from workflows import ROOT, TINY_LOADERS, Workspace

from feedbench.files import read_json
from feedbench.workflow.slurm import smallest_node

SLURM = os.environ.get("FEEDBENCH_TEST_SLURM")
on_slurm = pytest.mark.skipif(not SLURM, reason="run by ./check cluster")
SAME = (
    *("tables/manifest.parquet", "tables/quarantine.csv", "selected.npy", "not_selected.npy", "writer_statistics.csv"),
    *("tables/training_fits.csv", "tables/network_fits.csv"),
)


def submit(workspace, *targets, profile=ROOT / "profiles/slurm", **settings):
    workspace.command(**settings)
    profile = ["--profile", str(profile), "--configfile", "settings.yaml"]
    command = [sys.executable, "-m", "feedbench", "run", *targets, "--seconds-between-status-checks", "2", *profile]
    done = subprocess.run(command, cwd=workspace.folder, capture_output=True, text=True, timeout=2400)
    assert done.returncode == 0, done.stderr[-6000:]


def jobs():
    """Slurm's own record of each job."""
    lines = subprocess.run(
        ["scontrol", "--oneliner", "show", "jobs"], capture_output=True, text=True, check=True
    ).stdout
    return [dict(word.partition("=")[::2] for word in line.split()) for line in lines.splitlines()]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("cluster")
    images = make_class_folders(root / "images", per_class=100, width=40, height=30)
    (images / "cat/broken.jpg").write_bytes(b"")
    lines = {
        "annotations.csv": ["selected,estimateTime,worker_id,assignment_id"]
        + [f"{int(n % 7 > 0)},{300 + n},w{n % 3},a{n}" for n in range(301)],
        "steps.json": [
            f'{{"batch_size": {size}, "ips": {size / (0.01 * size + 0.1)}, "peak": {10**9 + size * 10**8}}}'
            for size in (2, 4, 8, 16, 32)
        ],
        "timings.csv": ["ranks,bytes,seconds,collective"]
        + [f"2,{4**n},{1e-4 + 4**n * 1e-9},all_reduce" for n in range(1, 14)],
    }
    for name, text in lines.items():
        (root / name).write_text("\n".join(text) + "\n")
    settings = {
        "images": images,
        "annotations": root / "annotations.csv",
        "loaders": TINY_LOADERS,
        "training": {"logs": root / "steps.json", "device_memory": "16GiB"},
        "network": {"logs": root / "timings.csv"},
        "effort": "quick",
    }
    local, cluster = Workspace(root / "local"), Workspace(root / "cluster")
    local.run(*(f"results/run/{name}" for name in SAME), **settings)
    submit(cluster, "all", "export", **settings)
    return local, cluster


@on_slurm
def test_the_cluster_gives_the_results_of_a_local_run(runs):
    local, cluster = runs
    for name in SAME:
        assert cluster.path(name).read_bytes() == local.path(name).read_bytes(), name
    rows = cluster.table("loaders.csv")
    assert set(rows["status"]) == {"ok"}
    assert set(rows["machine"]) == {f"cluster node, {rows['cores'].iloc[0]} cores"}
    assert cluster.path("report.html").exists()
    assert cluster.path("export/feedbench.json").exists()


@on_slurm
@pytest.mark.usefixtures("runs")
def test_a_timed_job_has_the_node_to_itself():
    spans = [(job, *(datetime.fromisoformat(job[name]) for name in ("StartTime", "EndTime"))) for job in jobs()]
    rules = ("screen_loader", "tune_loader", "confirm_finalists", "check_forecast")
    timed = [span for span in spans if any(rule in span[0]["Comment"] for rule in rules)]
    # Candidates take turns within one job, so each of these rules has a single one.
    assert [sum(rule in job["Comment"] for job, _, _ in timed) for rule in rules] == [1, 1, 1, 1]
    assert sum("audit_shard" in job["Comment"] for job, _, _ in spans) == 2
    assert not any("publish" in job["Comment"] or "fig_" in job["Comment"] for job, _, _ in spans)
    for job, start, end in timed:
        assert job["OverSubscribe"] == "NO"
        assert [
            other["Comment"] for other, begun, ended in spans if other is not job and begun < end and start < ended
        ] == []


@on_slurm
def test_slurm_listens_on_loopback_only():
    daemons = [psutil.Process(int(Path(SLURM, f"{name}.pid").read_text())) for name in ("controller", "node")]
    listening = [each.laddr.ip for daemon in daemons for each in daemon.net_connections() if each.status == "LISTEN"]
    assert set(listening) == {"127.0.0.1"}


@on_slurm
def test_a_job_that_is_killed_for_memory_is_tried_again_with_more(workspace, images, tmp_path, monkeypatch):
    # The job that merges the audit asks for about 1 GB. Here it first takes 1.3 GB.
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(
        "import sys, time\n"
        "if sys.argv[0].endswith('merge_audit.py'):\n"
        "    held = bytearray(b'x') * 1_300_000_000\n"
        "    time.sleep(8)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    before = {job["JobId"] for job in jobs()}
    submit(workspace, "results/run/tables/manifest.parquet", images=images)
    tries = [job for job in jobs() if job["JobId"] not in before and "merge_audit" in job["Comment"]]
    assert [(job["JobState"] == "COMPLETED", job["MinMemoryNode"]) for job in tries] == [
        (False, "1001M"),
        (True, "2001M"),
    ]


@on_slurm
def test_a_profile_with_an_account_a_partition_and_a_label_gets_what_the_site_grants(workspace, images, tmp_path):
    text = (ROOT / "profiles/slurm/config.yaml").read_text().replace("# slurm_", "slurm_").replace("# node_", "node_")
    (tmp_path / "profile").mkdir()
    (tmp_path / "profile/config.yaml").write_text(text.replace("partition: gpu", "partition: gpu-a100"))
    before = {job["JobId"] for job in jobs()}
    # Drawing the sample would like 3 GB, and this partition grants 2,500 MB.
    submit(workspace, "convert", "--until", "draw_sample", profile=tmp_path / "profile", images=images)
    own = [job for job in jobs() if job["JobId"] not in before]
    assert {(job["Account"], job["Partition"]) for job in own} == {("my-project", "gpu-a100")}
    assert [job["MinMemoryNode"] for job in own if "draw_sample" in job["Comment"]] == ["2500M"]
    (settings,) = workspace.folder.glob("results/cache/draw_sample/*/settings.json")
    assert read_json(settings)["site"]["machine"].startswith("a100 node")


@on_slurm
def test_the_memory_that_the_site_reserves_is_not_asked_for():
    listed = subprocess.run(["sinfo", "-h", "-p", "main", "-o", "%c %m"], capture_output=True, text=True, check=True)
    cpus, memory_mb = map(int, listed.stdout.split())
    assert smallest_node("") == (cpus, memory_mb - 500)


def test_a_machine_with_its_own_slurm_is_left_alone(tmp_path):
    (conf := tmp_path / "slurm.conf").write_text("ClusterName=theirs\n")
    command = ["bash", ROOT / "tests/cluster/with_slurm.sh", "touch", tmp_path / "ran"]
    done = subprocess.run(command, env={**os.environ, "SLURM_CONF": str(conf)}, capture_output=True, text=True)
    assert done.returncode == 1
    assert "has its own Slurm configuration" in done.stderr
    assert sorted(tmp_path.iterdir()) == [conf]
