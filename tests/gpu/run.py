"""What `./check gpu` runs: every CUDA and NCCL path, each in a process of its own, and then a table to send us.

It needs neither pytest nor the network. `--rehearse` runs the same checks on the CPU, which says nothing about a GPU.
"""

import argparse
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from importlib import import_module
from pathlib import Path
from unittest import SkipTest

CHECKS = {
    "pinned_loader": "loading_checks",
    "recipes": "loading_checks",
    "masks_and_boxes": "loading_checks",
    "watch": "loading_checks",
    "dali_gpu": "loading_checks",
    "forecast_check": "loading_checks",
    "ffcv": "loading_checks",
    "threads_scaling": "loading_checks",
    "recipe_scaling": "loading_checks",
    "saved_activations": "training_checks",
    "out_of_memory": "training_checks",
    "gradient_profile": "training_checks",
    "nccl_local": "training_checks",
    "nccl_launched": "training_checks",
    "training_profile": "training_checks",
}
LIMIT_S, EACH_S = 450, 120


def run_here(name, device, folder):
    """Leaves the verdict and what was seen in a file."""
    try:
        verdict, seen = "passed", getattr(import_module(CHECKS[name]), name)(device, folder)
    except ModuleNotFoundError as error:
        verdict, seen = "skipped", f"{error.name} is not installed"
    except SkipTest as reason:
        verdict, seen = "skipped", str(reason)
    except Exception as error:
        traceback.print_exc()
        verdict, seen = "FAILED", f"{type(error).__name__}: {error}"
    (folder / f"{name}.txt").write_text(f"{verdict} {' '.join(seen.split())[:300]}")


def run_apart(name, device, folder, limit_s):
    if limit_s <= 0:
        return "FAILED", "not started, since the time was up"
    command = [sys.executable, __file__, name, "--within", str(folder), *["--rehearse"] * (device == "cpu")]
    with subprocess.Popen(command, stdout=sys.stderr, start_new_session=True) as process:
        try:
            process.wait(limit_s)
        except subprocess.TimeoutExpired:
            return "FAILED", f"no result after {limit_s:.0f} s"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    result = folder / f"{name}.txt"
    return result.read_text().split(" ", 1) if result.exists() else ("FAILED", f"crashed ({process.returncode})")


def describe(device):
    try:
        import torch
    except ModuleNotFoundError:
        sys.exit(f"No GPU check can run: {sys.executable} has no torch. Set PYTHON to one that has a CUDA torch.")
    host = f"{len(os.sched_getaffinity(0))} {platform.machine()} cores, Python {platform.python_version()}"
    if device == "cpu":
        return f"REHEARSAL ON THE CPU, which says nothing about a GPU. {host}, torch {torch.__version__}."
    if not torch.cuda.is_available():
        cause = "sees no GPU" if torch.version.cuda else "is built without CUDA"
        sys.exit(f"No GPU: the torch {torch.__version__} of {sys.executable} {cause}. Nothing was checked.")
    versions = f"torch {torch.__version__}, CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}"
    return f"{torch.cuda.device_count()} × {torch.cuda.get_device_name()}, {host}, {versions}."


def main():
    parser = argparse.ArgumentParser("./check gpu", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(CHECKS)}")
    parser.add_argument("--rehearse", action="store_true", help="use the CPU in place of a GPU")
    parser.add_argument("--within", type=Path, help=argparse.SUPPRESS)
    options, started = parser.parse_args(), time.monotonic()
    device = "cpu" if options.rehearse else "cuda"
    if unknown := set(options.names) - set(CHECKS):
        parser.error(f"no check is called {min(unknown)}")
    if options.within:
        return run_here(options.names[0], device, options.within)
    print(f"{describe(device)}\n\n| Check | Result | Seconds | Seen |\n|---|---|---|---|", flush=True)
    verdicts = []
    with tempfile.TemporaryDirectory() as folder:
        for name in options.names or CHECKS:
            began = time.monotonic()
            verdict, seen = run_apart(name, device, Path(folder), min(EACH_S, started + LIMIT_S - began))
            print(f"| {name} | {verdict} | {time.monotonic() - began:.0f} | {seen.replace('|', '/')} |", flush=True)
            verdicts.append(verdict)
    print("\n" + ", ".join(f"{verdicts.count(each)} {each.lower()}" for each in ("passed", "skipped", "FAILED")) + ".")
    return int("FAILED" in verdicts or "passed" not in verdicts)


if __name__ == "__main__":
    sys.exit(main())
