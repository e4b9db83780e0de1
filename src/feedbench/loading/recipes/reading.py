"""What the translators of all libraries share: reading an object's settings, and knowing when not to."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from feedbench.loading.pixels.operations import Filter, Padding
from feedbench.loading.recipes.geometry import Fill, Move, Resampling
from feedbench.loading.recipes.recipe import Values
from feedbench.loading.recipes.steps import Range, Size, Step, Steps
from feedbench.loading.recipes.warps import Warping

Part = Move | Step | Values
"""Values are those of the picture from there on."""
Translator = Callable[..., Sequence[Part]]
"""Takes a `Context` and, by name, every setting that the object has. One more or one fewer leaves it to Python."""

# By the values of torchvision's InterpolationMode, and of Pillow's Resampling.
_FILTERS = {
    **dict.fromkeys(("nearest", "nearest-exact", 0), Filter.NEAREST),
    **dict.fromkeys(("bilinear", 2), Filter.BILINEAR),
    **dict.fromkeys(("bicubic", 3), Filter.BICUBIC),
    **dict.fromkeys(("lanczos", 1), Filter.LANCZOS),
}
TYPES = {"pil": "PIL.Image.Image", "tensor": "torch.Tensor", "image": "torchvision.tv_tensors._image.Image"}
_MASK = "torchvision.tv_tensors._mask.Mask"


class UntranslatableError(Exception):
    """Its text says why a step stays in Python."""


def require(condition: object, reason: str = "it has a setting that the kernel lacks") -> None:
    if not condition:
        raise UntranslatableError(reason)


def full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def settings_of(step: Any) -> dict[str, Any]:
    """Its attributes. One with an underscore is what the step really uses, and replaces that without."""
    own = dict(vars(step))
    if "_modules" in own:
        require(not (own["_forward_hooks"] or own["_forward_pre_hooks"]), "it has a hook")
        of_any_module = vars(sys.modules["torch"].nn.Module())
        own = {name: value for name, value in own.items() if name not in of_any_module} | own["_modules"]
    return {name.lstrip("_"): own[name] for name in sorted(own, key=lambda name: name.startswith("_"))}


def numbers(given: Any) -> tuple[float, ...]:
    """From a number, a sequence or a tensor."""
    plain = given.tolist() if hasattr(given, "tolist") else given
    return tuple(map(float, [plain] if isinstance(plain, Real) else plain))


def ends(given: Any) -> Range:
    low, high = numbers(given)
    require(low <= high)
    return low, high


def size_of(given: Any) -> Size:
    sides = numbers(given)
    height, width = sides * 2 if len(sides) == 1 else sides
    require(min(sides) >= 1 and height % 1 == width % 1 == 0)
    return int(height), int(width)


@dataclass(frozen=True)
class Context:
    step: Any
    values: Values
    """Of the picture that the step gets."""
    inner: Callable[[Iterable[Any]], Steps]
    """Translates the steps within a container, which must keep the size and the type."""

    @property
    def on_pil(self) -> bool:
        return self.values.form == "pil"

    def need_bytes(self) -> None:
        require(not self.values.floats, "it works on floats here; move it before the conversion")

    def need_pil(self) -> None:
        require(self.on_pil, "it is given a tensor")

    def need_tensor(self) -> None:
        require(not self.on_pil, "it is given a PIL picture")

    def by_type(self, setting: Any, mask: bool = False) -> Any:
        """torchvision's v2 takes some settings as a dict by the type of the input."""
        if not isinstance(setting, dict):
            return setting
        named = {key if isinstance(key, str) else full_name(key): value for key, value in setting.items()}
        return named.get(_MASK if mask else TYPES[self.values.form], named.get("others"))

    def per_channel(self, given: Any) -> tuple[float, ...]:
        values = numbers(given)
        require(len(values) in (1, self.values.channels))
        return values * (3 // len(values))

    def fill(self, given: Any) -> Fill:
        colour, mask = (0 if each is None else each for each in (self.by_type(given), self.by_type(given, mask=True)))
        levels = tuple(map(int, self.per_channel(colour)))
        require(0 <= min(levels) <= max(levels) <= 255)
        if any(self.per_channel(colour)) or self.values.normalised:
            self.need_bytes()
        return Fill(levels, int(numbers(mask)[0]))

    def padding(self, mode: str) -> Padding:
        return Padding[mode.upper()]

    def _filters(self, given: Any) -> list[Any]:
        return [getattr(each, "value", each) for each in (given if isinstance(given, list | tuple) else [given])]

    def resampling(self, interpolation: Any, antialias: Any = True) -> Resampling:
        modes = self._filters(interpolation)
        filters = [_FILTERS[mode] for mode in modes]
        if not self.on_pil:
            require(antialias is True or filters == [Filter.NEAREST], "it resizes a tensor without antialiasing")
            # Only v2 on bytes clips a cubic's overshoot between the two passes, as Pillow does.
            as_pillow = not self.values.floats and ".v2." in full_name(type(self.step))
            require(Filter.LANCZOS not in filters and (as_pillow or Filter.BICUBIC not in filters))
            filters = [Filter.TORCH_NEAREST if mode in ("nearest", 0) else _FILTERS[mode] for mode in modes]
        return Resampling(tuple(filters))

    def warping(self, interpolation: Any, fill: Any) -> Warping:
        self.need_bytes()
        filters = [_FILTERS[mode] for mode in self._filters(interpolation)]
        require(Filter.LANCZOS not in filters)
        if not self.on_pil:
            filters = [Filter[f"TORCH_{each.name}"] for each in filters]
        if filters == [Filter.TORCH_BILINEAR] and self.by_type(fill) is None:
            return Warping(tuple(filters), Fill((-1, -1, -1), self.fill(fill).mask))
        return Warping(tuple(filters), self.fill(fill))
