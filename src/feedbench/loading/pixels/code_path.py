"""Names the code that makes the pixels, for the rows and the digests of timings. It imports neither NumPy nor torch."""

from PIL import features

from feedbench.loading.pixels.kernel.binding import load_kernel, portable
from feedbench.loading.pixels.kernel.build import source_digest


def decoder_name() -> str:
    return f"feedbench and libjpeg-turbo {features.version('libjpeg_turbo')}" if load_kernel() else "simplejpeg"


def code_path() -> str:
    if not load_kernel():
        return "python"
    return f"kernel-{source_digest()}{'-portable' if portable() else ''} {decoder_name()}"
