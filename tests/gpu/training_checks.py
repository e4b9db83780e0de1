"""The training and network studies on a device. A check returns what it saw, and raises if that is wrong.

Each imports what it needs itself, so that a missing library skips only the checks that use it.
"""

import os
import resource
import subprocess
import sys
from dataclasses import replace
from functools import partial
from unittest import SkipTest

import torch

METHODS = ["baseline", "ckpt", "quantize", "swap"]


def _model(device, **config):
    from feedbench.studies.training.config import TrainingConfig
    from feedbench.studies.training.settings import model_settings

    return model_settings(TrainingConfig(**config), gpu=device == "cuda")


def _profile(device, folder, **config):
    from feedbench.studies.training.settings import ProfileSettings

    return ProfileSettings(
        model=_model(device, **config),
        device=device,
        gpu=device == "cuda",
        optimizer="sgd",
        methods=METHODS,
        checkpoint_modules=None,
        swap_dir=str(folder),
        batch_sizes=[512 if device == "cuda" else 32],
        sizes=1,
        longest_step_s=None,
        repeats=1,
        most_repeats=1,
        seconds=0.1,
        seed=0,
        timeout_s=90,
    )


def _table(file, notes):
    import pandas as pd

    assert not notes.failed, " ".join(notes.warnings)
    return pd.read_csv(file)


def training_profile(device, folder):
    from feedbench.studies.training.profile import profile_training

    settings = _profile(device, folder, precision="float16" if device == "cuda" else "float32")
    notes = profile_training(settings, out=folder, machine="check", threads=2, log=folder)
    rows = _table(folder / "training_profile.csv", notes).set_index("method")
    assert (sorted(rows.index), set(rows["status"]), set(rows["device"])) == (METHODS, {"ok"}, {device}), str(rows)
    shares = rows["peak_memory_bytes"] / rows["peak_memory_bytes"]["baseline"]
    seen = ", ".join(f"{name} {rows['samples_per_s'][name]:,.0f}/s at {shares[name]:.0%} memory" for name in METHODS)
    assert (shares.drop("baseline") < 1).all(), f"a method saves no memory: {seen}"
    return seen


def saved_activations(device, folder):
    """Swapping copies to the host and back without waiting, so a missed wait shows as other gradients."""
    from feedbench.studies.training.steps import forward_with
    from feedbench.studies.workload.models import build_workload

    def gradient(method):
        workload = build_workload(_model(device), device)
        forward_with(method, workload, device, str(folder))(workload.batch(256 if device == "cuda" else 16)).backward()
        weights = list(workload.model.parameters())
        if device == "cuda":
            assert (torch.backends.cudnn.benchmark, torch.backends.cuda.matmul.allow_tf32) == (True, True), "not tuned"
            assert all(each.is_contiguous(memory_format=torch.channels_last) for each in weights if each.ndim == 4)
        return torch.cat([each.grad.flatten() for each in weights])

    plain = gradient("baseline")
    errors = {method: float((gradient(method) - plain).norm() / plain.norm()) for method in METHODS[1:]}
    seen = "error of the gradient: " + ", ".join(f"{method} {error:.1e}" for method, error in errors.items())
    assert all(error < (0.2 if method == "quantize" else 0.01) for method, error in errors.items()), seen
    return seen


def overfill(settings, device):
    """Leaves the step 1 GB, which its batch fits in and its activations do not."""
    from feedbench.studies.training.steps import Training

    if device == "cuda":
        torch.cuda.set_per_process_memory_fraction(1e9 / torch.cuda.get_device_properties(0).total_memory)
    else:
        import psutil

        resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + 10**9,) * 2)
    yield from Training(settings, device, "baseline").warm_up(2**14)


def out_of_memory(device, folder):
    from feedbench.measuring.processes import ran_out_of_memory, run_fresh

    status = run_fresh(partial(overfill, _profile(device, folder), device), timeout_s=90).status
    assert ran_out_of_memory(status), f"not recognised as a lack of memory: {status}"
    return f"recognised: {status[:80]}"


def gradient_profile(device, folder):
    from feedbench.studies.network.profiling import profile_gradients
    from feedbench.studies.network.settings import GradientSettings

    settings = GradientSettings(_model(device), [], 64, "sgd", device, 1, [0.01], 0.5, 90, gpu=device == "cuda")
    layers = _table(folder / "layers.csv", profile_gradients(settings, out=folder, machine="check"))
    assert layers["ready_s"].min() >= 0 < layers["ready_s"].max(), str(layers["ready_s"].tolist())
    return f"{len(layers)} layers, {1e3 * layers['ready_s'].max():.2f} ms backward on {layers['device'][0]}"


def _collectives(rows, device):
    assert rows["hardware"].str.startswith("nccl" if device == "cuda" else "gloo").all(), rows["hardware"][0]
    assert set(rows["collective"]) == {"all_reduce", "all_gather"}
    assert (rows["seconds"] > 0).all()
    most = rows[rows["collective"] == "all_reduce"].sort_values("bytes").iloc[-1]
    return f"{most['ranks']} ranks, {most['hardware']}: {most['bytes']:,} bytes in {1e3 * most['seconds']:.2f} ms"


def _ranks(device):
    if device == "cuda" and not torch.distributed.is_nccl_available():
        raise SkipTest("NCCL is not in this torch")
    return torch.cuda.device_count() if device == "cuda" else 2


def nccl_local(device, folder):
    """With one GPU the calls all run, but nothing travels."""
    from feedbench.studies.network.loopback import measure_collectives
    from feedbench.studies.network.settings import CollectiveSettings, MessageGrid

    settings = CollectiveSettings(_ranks(device), MessageGrid(2**22, 1, 0.01, "cpu"), 90)
    if device == "cuda":
        settings = replace(settings, grid=replace(settings.grid, device="auto"), gpu=True)
    notes = measure_collectives(settings, out=folder, machine="check", cores=len(os.sched_getaffinity(0)))
    return _collectives(_table(folder / "timings.csv", notes), device)


def nccl_launched(device, folder):
    """As srun starts it. The ranks meet in a file, and listen only on loopback."""
    import pandas as pd

    if _ranks(device) < 2:
        raise SkipTest("it needs two GPUs")
    file, backend = folder / "launched.csv", "nccl" if device == "cuda" else "gloo"
    command = [sys.executable, "-m", "feedbench.network.measure", str(file), "--backend", backend]
    command += ["--max-bytes", "4MiB", "--repeats", "1", "--seconds", "0.01", "--timeout", "60"]
    shared = {name: value for name, value in os.environ.items() if name not in ("RANK", "MASTER_ADDR")}
    shared |= {"SLURM_JOB_ID": "1", "SLURM_STEP_NUM_TASKS": "2", "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    ranks = [subprocess.Popen(command, env=shared | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank}) for rank in "01"]
    assert [rank.wait() for rank in ranks] == [0, 0], "a rank failed; see its output"
    return _collectives(pd.read_csv(file), device)
