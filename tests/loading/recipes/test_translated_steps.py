"""Each translated step against the real torchvision, with its parameters pinned by ranges that hold one value."""

import pickle

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from PIL import Image
from recipe_runs import as_array, in_kernel, items, landscape, stock_items
from torchvision import transforms as v1
from torchvision.models import EfficientNet_B0_Weights, ResNet50_Weights
from torchvision.models.segmentation import DeepLabV3_ResNet50_Weights
from torchvision.transforms import InterpolationMode, v2

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
NEAREST, BILINEAR, BICUBIC = InterpolationMode.NEAREST, InterpolationMode.BILINEAR, InterpolationMode.BICUBIC
both_paths = pytest.mark.parametrize("kernel", ["", "off"])
seeded = settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None)


def pinned(low, high):
    return st.floats(low, high).map(lambda value: (value, value))


sides, factors = st.integers(4, 60), pinned(0, 2)
fills = st.integers(0, 255) | st.tuples(*[st.integers(0, 255)] * 3)
margins = st.integers(0, 3) | st.lists(st.integers(0, 3), min_size=4, max_size=4) | st.just([1, 3])
COLOURS = st.one_of(
    *(st.tuples(st.just("ColorJitter"), st.fixed_dictionaries({name: factors})) for name in ("brightness", "contrast")),
    st.tuples(st.just("ColorJitter"), st.fixed_dictionaries({"saturation": factors})),
    st.tuples(st.just("ColorJitter"), st.fixed_dictionaries({"hue": pinned(-0.5, 0.5)})),
    st.tuples(st.just("Grayscale"), st.fixed_dictionaries({"num_output_channels": st.sampled_from([1, 3])})),
    st.tuples(st.sampled_from(["RandomGrayscale", "RandomInvert", "RandomEqualize"]), st.just({"p": 1})),
    st.just(("RandomAutocontrast", {"p": 1})),
    *(
        st.tuples(st.just(name), st.fixed_dictionaries({key: values, "p": st.sampled_from([1, 1, 0])}))
        for name, key, values in (
            ("RandomPosterize", "bits", st.integers(1, 8)),
            ("RandomSolarize", "threshold", st.integers(0, 255)),
            ("RandomAdjustSharpness", "sharpness_factor", st.floats(0, 2)),
        )
    ),
    st.tuples(
        st.just("GaussianBlur"),
        st.fixed_dictionaries({"kernel_size": st.sampled_from([3, 23, (3, 9)]), "sigma": pinned(0.1, 3)}),
    ),
)
CUTS = st.one_of(
    st.tuples(st.just("CenterCrop"), st.fixed_dictionaries({"size": st.tuples(sides, sides)})),
    st.tuples(st.sampled_from(["RandomHorizontalFlip", "RandomVerticalFlip"]), st.just({"p": 1})),
    st.tuples(st.just("Pad"), st.fixed_dictionaries({"padding": margins, "fill": fills})),
    st.tuples(
        st.just("Pad"),
        st.fixed_dictionaries({"padding": margins, "padding_mode": st.sampled_from(["edge", "reflect", "symmetric"])}),
    ),
)
RESIZES = st.tuples(
    st.just("Resize"),
    st.one_of(
        st.fixed_dictionaries(
            {"size": sides | st.tuples(sides, sides), "interpolation": st.sampled_from([BILINEAR, BICUBIC])}
        ),
        st.fixed_dictionaries({"size": st.integers(20, 30), "max_size": st.integers(31, 40)}),
    ),
)
_WARPING = {"degrees": pinned(-180, 180), "fill": fills, "center": st.none() | st.just([9, 30])}
_WARPING["interpolation"] = st.sampled_from([NEAREST, BILINEAR])
_SHEARS = st.tuples(pinned(-40, 40), pinned(-40, 40)).map(lambda both: both[0] + both[1])
WARPS = st.tuples(st.just("RandomRotation"), st.fixed_dictionaries(_WARPING)) | st.tuples(
    st.just("RandomAffine"), st.fixed_dictionaries(_WARPING | {"scale": pinned(0.5, 2), "shear": _SHEARS})
)
libraries, types = st.sampled_from([v1, v2]), st.sampled_from(["PIL", "tensor"])


def composed(library, kind, steps):
    # torchvision's v1 itself refuses to pad a tensor with a colour.
    coloured = any(name == "Pad" and isinstance(options.get("fill"), tuple) for name, options in steps)
    assume(not (coloured and kind == "tensor" and library is not v2))
    made = [getattr(library, name)(**options) for name, options in steps]
    return library.Compose([library.PILToTensor()] * (kind == "tensor") + made + [v2.Identity()])


def errors(transform, picture):
    (ours,), theirs = items(in_kernel(transform), [picture]), transform(Image.fromarray(picture))
    assert (type(ours), getattr(ours, "dtype", None)) == (type(theirs), getattr(theirs, "dtype", None))
    assert as_array(ours).shape == as_array(theirs).shape
    return np.abs(as_array(ours) - as_array(theirs))


@both_paths
@seeded
@given(libraries, types, COLOURS, st.integers(0, 9))
def test_a_colour_step_is_within_a_level(kernel, monkeypatch, library, kind, step, seed):
    monkeypatch.setenv("FEEDBENCH_KERNEL", kernel)
    assert errors(composed(library, kind, [step]), landscape(seed=seed)).max() <= 1


@both_paths
@seeded
@given(libraries, types, st.lists(CUTS, max_size=5))
def test_any_run_of_crops_pads_and_flips_is_exact(kernel, monkeypatch, library, kind, steps):
    monkeypatch.setenv("FEEDBENCH_KERNEL", kernel)
    assert errors(composed(library, kind, steps), landscape()).max() == 0


@both_paths
@seeded
@given(libraries, st.lists(CUTS, max_size=2), RESIZES, st.lists(CUTS, max_size=3))
def test_a_resize_among_them_is_within_a_level(kernel, monkeypatch, library, before, resize, after):
    monkeypatch.setenv("FEEDBENCH_KERNEL", kernel)
    assert errors(composed(library, "PIL", [*before, resize, *after]), landscape()).max() <= 1


@both_paths
@seeded
@given(libraries, types, WARPS)
def test_a_warp_is_within_a_level_but_for_ties_between_pixels(kernel, monkeypatch, library, kind, step):
    monkeypatch.setenv("FEEDBENCH_KERNEL", kernel)
    # Off the round angles, at which whole rows of points lie just between two pixels.
    step[1]["degrees"] = (step[1]["degrees"][0] + 0.377,) * 2
    assert (errors(composed(library, kind, [step]), landscape()) > 1).mean() < 0.005


@pytest.mark.filterwarnings("ignore:The transform `ToTensor")
@pytest.mark.parametrize(
    "make",
    [
        lambda: v1.Compose([v1.Resize(32), v1.CenterCrop(28), v1.ToTensor(), v1.Normalize(MEAN, STD)]),
        lambda: v1.Compose([v1.ToTensor(), v1.Resize(32), v1.CenterCrop(40), v1.Normalize(0.5, 0.25)]),
        lambda: v1.Compose([v1.Grayscale(), v1.Resize((30, 20)), v2.ToTensor(), v1.Normalize([0.3], [0.3])]),
        lambda: v2.Compose([v2.ToImage(), v2.Resize(30, BICUBIC), v2.ToDtype(torch.float64, scale=True)]),
        lambda: v2.Compose([v2.ToImage(), v2.Resize(None, max_size=33), v2.ToPureTensor(), v2.ToPILImage()]),
        lambda: v2.Compose([v2.PILToTensor(), v2.Resize(31, NEAREST), v2.ConvertImageDtype(torch.bfloat16)]),
        lambda: v2.Compose([v2.RandomShortestSize(22), v2.ScaleJitter((70, 50), (0.5, 0.5))][1:]),
        lambda: v2.Compose([v2.RandomResize(22, 23), v2.RandomCrop((24, 31), padding=[1, 2, 2, 0], fill=9)]),
        lambda: v2.RandomShortestSize(22),
        lambda: torch.nn.Sequential(v1.RandomCrop((46, 59), padding=[1, 2, 2, 0]), torch.nn.Identity()),
        ResNet50_Weights.IMAGENET1K_V2.transforms,
        EfficientNet_B0_Weights.IMAGENET1K_V1.transforms,
        DeepLabV3_ResNet50_Weights.DEFAULT.transforms,
    ],
)
def test_conversions_and_whole_pipelines_give_the_same_type_and_values(make):
    found = errors(transform := make(), landscape())
    sample = transform(Image.fromarray(landscape()))
    level = 1 / 255 / min(STD) if torch.is_tensor(sample) and sample.is_floating_point() else 1
    assert found.max() <= 1.01 * level
    assert pickle.loads(pickle.dumps(in_kernel(transform))) == in_kernel(transform)


@pytest.mark.parametrize("library", [v1, v2])
@pytest.mark.parametrize(
    "policy",
    [
        lambda library: library.TrivialAugmentWide(3, BILINEAR, fill=[9, 99, 199]),
        lambda library: library.RandAugment(1, 17, interpolation=BICUBIC),
    ],
)
def test_a_policy_makes_the_very_pictures_that_torchvisions_can(library, policy):
    picture = landscape(36, 24)
    ours, theirs = (
        np.unique([as_array(each).ravel().astype(np.int16) for each in made], axis=0)
        for made in (items(in_kernel(policy(library)), [picture] * 700), stock_items(policy(library), picture, 700))
    )
    apart = (np.abs(ours[:, None] - theirs) > 1).mean(axis=2)
    assert len(theirs) > 20
    assert max(apart.min(axis=0).max(), apart.min(axis=1).max()) < 0.005
