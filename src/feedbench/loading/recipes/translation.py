"""A user's transform as a Recipe. A step is translated only if its exact class and all its settings are known."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from feedbench.loading.pixels.operations import Op
from feedbench.loading.recipes import from_timm, from_torchvision
from feedbench.loading.recipes.erasing import Erase
from feedbench.loading.recipes.functions import Chain, as_function, name_of
from feedbench.loading.recipes.geometry import Move
from feedbench.loading.recipes.reading import Context, Part, UntranslatableError, full_name, require, settings_of
from feedbench.loading.recipes.recipe import PIL_PICTURE, Python, Recipe, Transform, Values
from feedbench.loading.recipes.steps import Adjust, Step, Steps

TRANSLATORS = from_torchvision.TRANSLATORS | from_timm.TRANSLATORS
_COMPOSES = ("torchvision.transforms.transforms.Compose", "torchvision.transforms.v2._container.Compose")
_SEQUENTIAL = "torch.nn.modules.container.Sequential"
_READ = {*TRANSLATORS, *_COMPOSES, _SEQUENTIAL, "torch.nn.modules.container.ModuleList"}


def _flat(transforms: Iterable[Any]) -> Iterator[Any]:
    for each in transforms:
        kind, inner = full_name(type(each)), None
        with suppress(UntranslatableError):
            if kind in _COMPOSES and settings_of(each).keys() == {"transforms"}:
                inner = each.transforms
            elif kind == _SEQUENTIAL and len(settings_of(each)) == len(each):
                inner = each
        yield from [each] if inner is None else _flat(inner)


def _parts(step: Any, values: Values) -> Sequence[Part]:
    translator = TRANSLATORS.get(full_name(type(step)))
    if translator is None:
        raise UntranslatableError("it is not a class that feedbench knows")
    try:
        return translator(Context(step, values, partial(_inner, values=values)), **settings_of(step))
    except (TypeError, ValueError, LookupError, AttributeError):
        raise UntranslatableError("it has a setting that feedbench does not know") from None


def _inner(transforms: Iterable[Any], values: Values) -> Steps:
    steps = []
    for each in _flat(transforms):
        try:
            parts = [part for part in _parts(each, values) if part != values]
        except UntranslatableError as error:
            raise UntranslatableError(f"it holds {name_of(each)}, and {error}") from None
        for part in parts:
            if not isinstance(part, Step) or _erases(part):
                raise UntranslatableError(f"it holds {name_of(each)}, which the kernel runs only outside a container")
            steps.append(part)
    return tuple(steps)


def _erases(part: Part) -> bool:
    return isinstance(part, Erase) and not part.on_bytes


@dataclass(frozen=True)
class _Known:
    """The steps that are translated so far."""

    values: Values
    parts: tuple[Move | Step, ...] = ()
    names: tuple[str, ...] = ()

    def then(self, step: Any) -> "_Known":
        values, parts = self.values, list(self.parts)
        for part in _parts(step, values):
            if isinstance(part, Values):
                parts = [_renormalised(each, values, part) for each in parts]
                values = part
            elif isinstance(part, Move) and values.channels == 1 and parts[-1:] == [Adjust(Op.GREY)]:
                parts.insert(-1, part)  # The crop then decides how little is decoded.
            else:
                require(isinstance(part, Step) or not any(map(_erases, parts)), "it comes after erasing")
                parts.append(part)
        return _Known(values, tuple(parts), (*self.names, name_of(step)))


def _renormalised(part: Move | Step, old: Values, new: Values) -> Move | Step:
    """The kernel erases last, so it must paint what the later steps would have made of the colour."""
    if not (isinstance(part, Erase) and _erases(part)) or (old.mean, old.std) == (new.mean, new.std):
        return part
    if isinstance(part.value, str):
        raise UntranslatableError("it comes after erasing with noise")
    channels = zip(part.value, new.mean, new.std, strict=True)
    return replace(part, value=tuple((value - mean) / std for value, mean, std in channels))


def _recipe(steps: list[Any], values: Values, first: Sequence[Move] = ()) -> Recipe:
    known, stock = _Known(values, tuple(first)), partial(Chain, tuple(map(as_function, steps)))
    for number, step in enumerate(steps):
        try:
            known = known.then(step)
        except UntranslatableError as error:
            python = _python(steps[number:], known.values, str(error))
            return Recipe.of(known.parts, None, python=python, names=known.names, stock=stock)
    return Recipe.of(known.parts, known.values, names=known.names, stock=stock)


def _python(steps: list[Any], takes: Values, reason: str) -> Python:
    """The first step and as few more as can be. Only bytes can return to the kernel."""
    for count in () if takes.floats else range(1, len(steps)):
        with suppress(UntranslatableError):
            _Known(takes).then(steps[count])
            return Python(takes, tuple(map(as_function, steps[:count])), _recipe(steps[count:], takes), reason)
    return Python(takes, tuple(map(as_function, steps)), None, reason)


def translate(transform: Transform | None, takes: Values = PIL_PICTURE, first: Sequence[Move] = ()) -> Recipe:
    """For a transform that is given such values, after these moves."""
    return _recipe([] if transform is None else list(_flat([transform])), takes, first)


def snapshot(setting: Any) -> Any:
    """Differs once anything has changed from which a transform was translated. That is much quicker to tell."""
    if isinstance(setting, str | int | float | None):
        return setting
    if isinstance(setting, dict):
        return [*setting, *map(snapshot, setting.values())] if setting else None
    if isinstance(setting, list | tuple):
        return list(map(snapshot, setting))
    if full_name(type(setting)) in _READ:
        return type(setting), snapshot(vars(setting))
    return setting.tolist() if hasattr(setting, "tolist") else id(setting)
