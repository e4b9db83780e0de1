import numpy as np
import pytest

from feedbench.loading.pixels.kernel.binding import missing_kernel
from feedbench.loading.pixels.operations import Output, canvas_size
from feedbench.loading.pixels.render import render_pixels


@pytest.fixture
def on_every_path(monkeypatch):
    """Gives a view through the kernel, whose plain and vector code must agree in every byte, and without it."""

    def rendered(pixels, *blocks, output=None):
        row, made = np.hstack(blocks)[0], []
        for path in ["off"] if missing_kernel() else ["", "portable", "off"]:
            with monkeypatch.context() as patch:
                patch.setenv("FEEDBENCH_KERNEL", path)
                made.append(render_pixels(pixels, row, output or Output(canvas_size(row))))
        assert len(made) == 1 or np.array_equal(made.pop(1), made[0])
        return made

    return rendered
