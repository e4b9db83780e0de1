"""`feedbench install`: adds the optional parts that a plain `pip install` would get wrong, or had to leave out."""

import re
import subprocess
import sys
from collections.abc import Sequence
from importlib.metadata import requires
from pathlib import Path

from feedbench.digests import library_version
from feedbench.errors import UserError
from feedbench.loading.extras import EXTRAS
from feedbench.loading.pixels.kernel.build import build

PACKAGES = (*EXTRAS, "ffcv", "s3")
"""Each has its pins in `envs/<name>.txt`."""
SYSTEM_PACKAGES = "g++ pkg-config libopencv-dev libturbojpeg0-dev"
_KEPT = ("numpy", "pyarrow", "torch", "torchvision")


def require_workflow() -> None:
    """`pip install --no-deps` is enough for training, but not for the workflow."""
    names = [re.split(r"[<>=]", each)[0] for each in requires("feedbench") or () if ";" not in each]
    # OpenCV has several builds, and any of them will do.
    if missing := [name for name in names if not library_version(name.removesuffix("-python-headless"))]:
        raise UserError(
            f"the workflow needs {', '.join(missing)}. Use ./run in a clone, which keeps an environment of its own, or "
            "run pip install . there to add them to this one."
        )


def _pip_install(name: str, *arguments: str) -> None:
    if subprocess.run([sys.executable, "-m", "pip", "install", *arguments], check=False).returncode:
        needs = f" It needs: apt-get install {SYSTEM_PACKAGES}" if name == "ffcv" else ""
        raise UserError(f"pip could not install {name}; see above.{needs}")


def _kept() -> list[str]:
    return [f"{name}=={version}" for name in _KEPT if (version := library_version(name))]


def install_ffcv(requirements: Path) -> None:
    """FFCV asks for opencv-python, which would overwrite our OpenCV with one that needs libGL and a display."""
    _pip_install("ffcv", "numba>=0.60", *_kept())
    _pip_install("ffcv", "--no-deps", "--requirement", str(requirements))


def install_kernel() -> None:
    try:
        print(f"The pixel kernel is {build()}.")
    except OSError as error:
        raise UserError(
            f"the pixel kernel cannot be built ({error}). It needs: apt-get install gcc libc6-dev"
        ) from None


def install(names: Sequence[str], envs: Path) -> None:
    for name in dict.fromkeys(names):
        if name == "kernel":
            install_kernel()
        elif name == "ffcv":
            install_ffcv(envs / "ffcv.txt")
        else:
            _pip_install(name, "--requirement", str(envs / f"{name}.txt"), *_kept())
