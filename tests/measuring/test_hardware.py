import os
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from feedbench.measuring import hardware

V2, V1 = "0::/job/step\n", "4:cpu,cpuacct:/job\n3:memory:/job\n2:cpuset:/\n"


def cgroups(folder, membership, files):
    for name, text in {"self": membership, **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder, folder / "self"


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        (V2, {}, 8),
        (V2, {"job/step/cpu.max": "max 100000"}, 8),
        (V2, {"job/step/cpu.max": "1600000 100000"}, 8),
        (V2, {"job/step/cpu.max": "max 100000", "job/cpu.max": "250000 100000"}, 3),
        (V2, {"cpu.max": "50000 100000"}, 1),
        (V1, {"cpu,cpuacct/job/cpu.cfs_quota_us": "200000", "cpu,cpuacct/job/cpu.cfs_period_us": "100000"}, 2),
        (V1, {"cpu,cpuacct/job/cpu.cfs_quota_us": "-1", "cpu,cpuacct/job/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_cores_are_the_affinity_mask_lowered_to_the_quota(tmp_path, monkeypatch, membership, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    assert hardware.usable_cores(*cgroups(tmp_path, membership, files)) == cores


@pytest.mark.parametrize(
    ("membership", "files", "limit"),
    [
        (V2, {"job/step/memory.max": "max"}, None),
        (V2, {"job/step/memory.max": "9000", "job/memory.max": "5000"}, 5000),
        (V1, {"memory/job/memory.limit_in_bytes": "7000"}, 7000),
        (V1, {"memory/job/memory.limit_in_bytes": "9223372036854771712"}, None),
    ],
)
def test_memory_is_the_lowest_limit(tmp_path, membership, files, limit):
    found = hardware.usable_memory_bytes(*cgroups(tmp_path, membership, files))
    assert found == (limit or psutil.virtual_memory().total)


@pytest.mark.parametrize(
    ("visible", "code", "models"),
    [
        (None, 0, "ABC"),
        ("2, 0", 0, "CA"),
        ("", 0, ""),
        ("-1", 0, ""),
        ("0,-1,2", 0, "A"),
        ("0,1,2,3", 0, "ABC"),
        (None, 9, ""),
    ],
)
def test_only_visible_gpus_are_listed(tmp_path, monkeypatch, visible, code, models):
    (tmp_path / "nvidia-smi").write_text(
        f"#!/bin/sh\nprintf 'GPU 0: A (UUID: GPU-1)\\n  MIG 1g\\nGPU 1: B\\nGPU 2: C\\n'\nexit {code}"
    )
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert hardware.gpu_models.__wrapped__() == tuple(models)


def test_the_file_system_is_the_last_deepest_mount_behind_any_link(tmp_path, monkeypatch):
    for name in ("scratch", "scratch2"):
        (tmp_path / name).mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "scratch")
    mounts = [("/", "ext4"), (f"{tmp_path}/scratch", "autofs"), (f"{tmp_path}/scratch", "nfs4")]
    listed = [SimpleNamespace(mountpoint=point, fstype=kind) for point, kind in mounts]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: listed)
    found = [hardware.file_system(tmp_path / name) for name in ("scratch/not/yet", "link", "scratch2")]
    assert found == ["nfs4", "nfs4", "ext4"]


def test_provenance_names_the_installed_libraries(tmp_path):
    row = hardware.provenance("node", tmp_path, ["numpy", "not-installed"])
    assert (row["machine"], row["versions"]) == ("node", f"numpy {np.__version__}")


def test_arm_processors_are_told_apart_by_their_part_numbers(tmp_path):
    def model(name, *cores):
        (tmp_path / name).write_text("\n".join(f"processor\t: 0\n{core}\n" for core in cores))
        return hardware.cpu_model(tmp_path / name)

    n1, v1 = (f"BogoMIPS\t: 50.00\nCPU implementer\t: 0x41\nCPU part\t: {part}" for part in ("0xd0c", "0xd40"))
    assert model("n1", n1, n1) == model("fewer", n1)
    assert len({model("n1", n1, n1), model("v1", v1, v1), model("both", n1, v1)}) == 3
    assert model("x86", *["cpu family\t: 25\nmodel name\t: AMD  EPYC 7763"] * 2) == "AMD EPYC 7763"
