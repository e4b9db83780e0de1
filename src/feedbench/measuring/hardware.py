"""What this machine is, and how much of it we may use. The loader imports this module, so it stays light."""

import math
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path

from feedbench.digests import library_version
from feedbench.files import nearest_existing

MEASUREMENT_VERSION = 1
CACHEABLE_SHARE = 0.7
"""Of the memory, for the page cache. The training itself and the system need the rest."""
NETWORK_FILE_SYSTEMS = ("nfs", "nfs4", "lustre", "gpfs", "beegfs", "cifs", "smb3", "ceph", "wekafs", "9p", "virtiofs")
_CGROUPS = Path("/sys/fs/cgroup")
# What /proc/cpuinfo calls the processor on x86, POWER and RISC-V, and the two numbers that stand for it on Arm.
_CPU_NAMES, _CPU_NUMBERS = ("model name", "cpu", "uarch"), ("CPU implementer", "CPU part")


def _cgroup_values(controller: str, name: str, root: Path, membership: Path) -> list[list[str]]:
    """The words of a control file in our cgroup and in each one above it, under cgroup v2 or v1."""
    values = []
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and controller not in controllers.split(","):
                continue
            for folder in (Path(group.lstrip("/")), *Path(group.lstrip("/")).parents):
                with suppress(OSError):
                    values.append((root / controllers / folder / name).read_text().split())
    return values


def usable_cores(root: Path = _CGROUPS, membership: Path = Path("/proc/self/cgroup")) -> int:
    """The affinity mask, lowered to the cgroup quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    old = (_cgroup_values("cpu", f"cpu.cfs_{name}_us", root, membership) for name in ("quota", "period"))
    quotas = _cgroup_values("cpu", "cpu.max", root, membership) + [a + b for a, b in zip(*old, strict=False)]
    return min([cores, *(math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit())])


def usable_memory_bytes(root: Path = _CGROUPS, membership: Path = Path("/proc/self/cgroup")) -> int:
    names = ("memory.max", "memory.limit_in_bytes")
    limits = [words[0] for name in names for words in _cgroup_values("memory", name, root, membership)]
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([installed, *(int(limit) for limit in limits if limit.isdigit())])


@cache
def cpu_model(cpuinfo: Path = Path("/proc/cpuinfo")) -> str:
    """Timings are cached under this name, so different processors must not share one."""
    lines = []
    with suppress(OSError):
        lines = [" ".join(line.split()).partition(":") for line in cpuinfo.read_text().splitlines()]
    fields = dict.fromkeys((key.strip(), value.strip()) for key, _, value in lines)
    names = [value for key, value in fields if key in _CPU_NAMES]
    if not names and sys.platform == "darwin":
        names = [subprocess.check_output(["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()]
    numbers = [f"{key.removeprefix('CPU ')} {value}" for key, value in fields if key in _CPU_NUMBERS]
    return " ".join([*(names[:1] or [platform.machine()]), *numbers])


@cache
def gpu_models() -> tuple[str, ...]:
    """A name for each visible NVIDIA GPU, found without importing torch."""
    if not shutil.which("nvidia-smi"):
        return ()
    try:
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=20, check=True).stdout
    except (subprocess.SubprocessError, OSError):
        return ()
    models = dict(re.findall(r"^GPU (\d+): (.*?)(?: \(UUID.*)?$", listed, re.MULTILINE))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return tuple(models.values())
    # CUDA ignores all that follows an invalid entry.
    entries = takewhile(lambda entry: entry not in ("", "-1"), map(str.strip, visible.split(",")))
    return tuple(models.get(entry, entry) for entry in entries)[: len(models)]


def machine_label() -> str:
    return f"{cpu_model()}, {usable_cores()} cores"


def file_system(path: Path) -> str:
    """The type of the file system that holds the path, such as ext4 or nfs4."""
    import psutil

    real = nearest_existing(path).resolve()
    mounts = [each for each in psutil.disk_partitions(all=True) if real.is_relative_to(each.mountpoint)]
    return max(reversed(mounts), key=lambda each: len(each.mountpoint)).fstype if mounts else "unknown"


def mount_point(path: Path) -> str:
    real = nearest_existing(path).resolve()
    return str(next(each for each in (real, *real.parents) if each.is_mount()))


def provenance(machine: str, path: Path, libraries: Iterable[str]) -> dict[str, str | int]:
    """The columns that every timed row carries. `path` is where the measured files are."""
    return {
        "machine": machine,
        "cpu": cpu_model(),
        "cores": usable_cores(),
        "file_system": file_system(path),
        "versions": "; ".join(f"{name} {version}" for name in libraries if (version := library_version(name))),
        "format_version": MEASUREMENT_VERSION,
    }
