"""Runs recipes on pictures in memory, and compares what they make with what their own library does."""

import numpy as np
from PIL import Image
from scipy.stats import ks_2samp

from feedbench.errors import UserError
from feedbench.loading.engines.rendering import Renderer
from feedbench.loading.recipes.generators import borrowed, find_generators
from feedbench.loading.recipes.translation import translate
from feedbench.loading.samples.protocol import FOREIGN, Pictures, Samples


class InMemory(Samples):
    source, fingerprint = "memory", "memory"

    def __init__(self, pictures):
        self.all, self.classes = pictures, ["a"]
        self.indices, self.labels = np.arange(len(pictures)), np.zeros(len(pictures), np.int64)

    def paths(self, positions):
        return [f"{position}.png" for position in positions]

    def pictures(self, positions, mapped, name=None):
        return Pictures(np.array([[FOREIGN, *self.all[position].shape[1::-1], 1] for position in positions]), None)

    def read(self, positions, mapped, name=None):
        return (self.all[position] for position in positions)

    def decode(self, position, content, shrink=1):
        return content

    def unreadable(self, position, cause):
        return UserError(f"{position}.png: {cause}")

    def files(self):
        return []


def landscape(width=56, height=44, seed=0):
    """It has no symmetry, a colour for each place, fine detail, and neither black nor white."""
    y, x = np.mgrid[:height, :width] / np.array([height, width])[:, None, None]
    smooth = np.dstack([50 + 150 * x, 60 + 130 * y, 150 - 90 * x * y])
    return (smooth + np.random.default_rng(seed).integers(-25, 26, smooth.shape)).astype(np.uint8)


def items(recipe, pictures, seed=0, epoch=0):
    renderer = Renderer(InMemory(pictures), [recipe], seed)
    return renderer.items(renderer.plan(np.arange(len(pictures)), epoch))[0]


def in_kernel(transform):
    recipe = translate(transform)
    assert recipe.python is None, recipe.python.reason
    return recipe


def as_array(made):
    """Channels first."""
    return (
        np.atleast_3d(made).transpose(2, 0, 1).astype(float) if isinstance(made, Image.Image) else made.double().numpy()
    )


def stock_items(transform, picture, count):
    image, generators = Image.fromarray(picture), find_generators([])
    with borrowed(generators):
        for generator in generators:
            generator.seed(0)
        return [transform(image) for _ in range(count)]


def _features(made):
    """For each sample, numbers that crops, flips, warps, colours, blurs and erasing each move."""
    batch = np.stack(list(map(as_array, made)))
    grey, means = batch.mean(axis=1), batch.mean(axis=(2, 3))
    (height, width), steps = grey.shape[1:], np.abs(np.diff(grey, axis=2))
    first, last = batch[:, 0], batch[:, len(batch[0]) // 2]
    return {
        **{f"mean {number}": each for number, each in enumerate(means.T)},
        **{f"difference {number}": each for number, each in enumerate((means - np.roll(means, 1, axis=1)).T)},
        "spread": grey.std(axis=(1, 2)),
        "colourfulness": batch.std(axis=1).mean(axis=(1, 2)),
        "detail": steps.mean(axis=(1, 2)),
        "flat share": (steps == 0).mean(axis=(1, 2)),
        "least": grey.min(axis=(1, 2)),
        "most": grey.max(axis=(1, 2)),
        "across": first[..., : width // 2].mean(axis=(1, 2)) - first[..., width // 2 :].mean(axis=(1, 2)),
        "down": last[:, : height // 2].mean(axis=(1, 2)) - last[:, height // 2 :].mean(axis=(1, 2)),
        "twist": first[:, : height // 2].mean(axis=(1, 2)) - first[:, height // 2 :].mean(axis=(1, 2)),
    }


def differences(recipe, stock, picture):
    """The features that the recipe distributes otherwise than these results of the library."""
    ours, theirs = _features(items(recipe, [picture] * 2 * len(stock))), _features(stock)
    level, noise = np.ptp(as_array(stock[0])) / 255, np.random.default_rng(0)

    def blurred(name, values):
        """A step may differ by a level, which would set two spikes wholly apart."""
        return values + noise.normal(0, 0.01 if name == "flat share" else level, len(values))

    tests = {name: ks_2samp(blurred(name, ours[name]), blurred(name, theirs[name]), method="asymp") for name in ours}
    return [name for name, test in tests.items() if test.pvalue < 1e-4]
