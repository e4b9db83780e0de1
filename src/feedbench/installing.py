"""`feedbench install`: adds the optional parts that a plain `pip install` would get wrong, or had to leave out."""

import subprocess
import sys
from pathlib import Path

from feedbench.digests import library_version
from feedbench.errors import UserError
from feedbench.loading.pixels.kernel.build import build

SYSTEM_PACKAGES = "g++ pkg-config libopencv-dev libturbojpeg0-dev"


def _pip_install(*arguments: str) -> None:
    if subprocess.run([sys.executable, "-m", "pip", "install", *arguments], check=False).returncode:
        raise UserError(f"pip could not install FFCV; see above. It needs: apt-get install {SYSTEM_PACKAGES}")


def install_ffcv(requirements: Path) -> None:
    """FFCV asks for opencv-python, which would overwrite our OpenCV with one that needs libGL and a display."""
    _pip_install("numba>=0.60", f"numpy=={library_version('numpy')}")
    _pip_install("--no-deps", "--requirement", str(requirements))


def install_kernel() -> None:
    try:
        print(f"The pixel kernel is {build()}.")
    except OSError as error:
        raise UserError(
            f"the pixel kernel cannot be built ({error}). It needs: apt-get install gcc libc6-dev"
        ) from None
