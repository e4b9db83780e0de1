"""The names that users of the release have in their scripts. More may be added."""

import inspect
import subprocess
import sys

import feedbench

TARGETS = "all audit annotations convert loaders layouts training network advice report export"
FIGURES = """annotation_times batch_time bottleneck collectives compression dataset encodings filter forecast layouts
memory methods scaling size_vs_speed sparsity step_time throughput timeline training_throughput worker_scaling
workers"""
AS_RECOMMENDED = "batch_size workers split pipeline transform shuffle rank world_size size engine checksums"


def test_open_loader_keeps_its_arguments_and_their_defaults():
    released = dict.fromkeys(AS_RECOMMENDED.split()) | {"seed": 0, "drop_last": False}
    signature = inspect.signature(feedbench.open_loader)
    assert signature.bind("export", **released).arguments["path"] == "export"
    assert {name: signature.parameters[name].default for name in released} == released


def test_the_targets_and_figures_keep_their_names(snakemake_workspace, images, tmp_path):
    (tmp_path / "clicks.csv").write_text("path,selected,estimateTime,worker_id,assignment_id\nant/0_000.jpg,1,9,w,a\n")
    printed = snakemake_workspace.run("--list-rules", images=images, annotations=tmp_path / "clicks.csv")
    listed = {line.split()[0] for line in printed.splitlines() if line.strip()}
    assert {*TARGETS.split(), *(f"fig_{name}" for name in FIGURES.split())} - listed == set()


def test_the_network_measurement_keeps_its_module_and_options():
    done = subprocess.run([sys.executable, "-m", "feedbench.network.measure", "--help"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert {"output", "--backend", "--max-bytes", "--repeats", "--seconds", "--timeout"} <= set(done.stdout.split())
