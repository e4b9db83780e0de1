"""The edge: from `open_loader`'s arguments, the config's keys and loader.json to a Recipe for each view."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from feedbench.errors import nearest
from feedbench.loading.recipes.presets import PRESETS, preset
from feedbench.loading.recipes.recipe import Recipe, Values
from feedbench.loading.recipes.translation import translate
from feedbench.loading.recipes.views import PIPELINE_KEYS, PIPELINES, RECIPE_KEYS, VIEW_KEYS, View, checked_size
from feedbench.plugins import load_function

Options = Mapping[str, Any]
VALUE_KEYS = ("dtype", "mean", "std")
_FLOATS = ("float32", "float16", "bfloat16", "float64")


class Views(NamedTuple):
    recipes: tuple[Recipe, ...]
    as_list: bool
    """A batch's images are a list with a tensor for each view."""
    evaluates: bool = False
    """The pipeline is `eval`, which is not shuffled unless that is asked for."""


def _per_channel(name: str, given: Any, default: float) -> tuple[float, ...]:
    plain = given.tolist() if hasattr(given, "tolist") else given
    values = np.asarray(default if given is None else plain, np.float64).reshape(-1)
    if len(values) not in (1, 3) or not np.isfinite(values).all():
        raise ValueError(f"{name} must be one number, or one for each of red, green and blue, not {given!r}")
    # FFCV's are in 0 to 255, and would silently give a nearly constant picture.
    if np.abs(values).max() > 2:
        raise ValueError(f"{name} is for values from 0 to 1, as in torchvision; divide {given!r} by 255")
    return tuple(np.broadcast_to(values, 3).tolist())


def _values(given: Options) -> Values:
    dtype, mean, std = map(given.get, VALUE_KEYS)
    if mean is None and std is None and str(dtype) in ("None", "torch.uint8"):
        return Values()
    name = "float32" if dtype is None else str(dtype).removeprefix("torch.")
    if name not in _FLOATS:
        floats = ", ".join(f"torch.{each}" for each in _FLOATS)
        raise ValueError(f"dtype must be {floats} or, without mean and std, torch.uint8")
    values = Values(name, _per_channel("mean", mean, 0), _per_channel("std", std, 1))
    if min(values.std) <= 0:
        raise ValueError(f"std must be above 0, not {std!r}")
    return values


def _with_values(recipe: Recipe, given: Options) -> Recipe:
    """A user's transform, and `dtype`, `mean` or `std` after it."""
    wanted, own = _values(given), recipe.values
    if not (named := [key for key in VALUE_KEYS if key in given]):
        return recipe
    if own and not own.floats and (own.channels == 3 or len(set(wanted.mean)) == len(set(wanted.std)) == 1):
        return replace(recipe, values=replace(wanted, channels=own.channels))
    if own and own.floats and wanted.floats and named == ["dtype"]:
        return replace(recipe, values=replace(own, dtype=wanted.dtype))
    raise ValueError(f"{named[-1]} cannot go with this recipe, which sets its own values; convert and normalise in it")


def _from_recipe(recipe: Any, given: Options) -> Views:
    if isinstance(recipe, list | tuple) and recipe:
        return Views(tuple(view for each in recipe for view in _from_recipe(each, given).recipes), True)
    if isinstance(recipe, str) and ":" in recipe:
        return _from_recipe(load_function(recipe)(), given)
    if isinstance(recipe, str):
        if recipe not in PRESETS:
            raise ValueError(f'unknown recipe "{recipe}"; {nearest(recipe, PRESETS)}')
        recipes = preset(recipe, checked_size(given["size"]) if "size" in given else None, _values(given))
        return Views(recipes, len(recipes) > 1)
    if not callable(recipe) or isinstance(recipe, type):
        raise ValueError(f"recipe must be a transform, the name of a preset or a list of these, not {recipe!r}")
    if "size" in given:
        raise ValueError("size cannot go with a transform as the recipe, which sets its own size")
    return Views((_with_values(translate(recipe), given),), False)


def _ignores(pipeline: str, key: str, value: Any) -> bool:
    return key in PIPELINE_KEYS and key not in PIPELINES.get(pipeline, ()) and (key, value) != ("flip", 0)


def _refuse_ignored(key: str, pipelines: set[str]) -> None:
    takers = " or ".join(name for name, keys in PIPELINES.items() if key in keys)
    raise ValueError(
        f"{key} has no effect on the pipeline {' or '.join(sorted(pipelines))}; leave it out, or use {takers}"
    )


def _checked_views(views: Any) -> list[dict[str, Any]]:
    if not isinstance(views, list | tuple) or not all(isinstance(view, Mapping) for view in views):
        raise ValueError(f"views must be a list of dicts, such as [{{'size': 224}}, {{'size': 96}}], not {views!r}")
    for key in {key for view in views for key in view} - {*VIEW_KEYS}:
        raise ValueError(f'a view has no key "{key}"; {nearest(str(key), VIEW_KEYS)}')
    return [{key: value for key, value in view.items() if value is not None or key == "transform"} for view in views]


def _from_options(given: Options, recorded: Options, for_training: bool) -> Views:
    """A recorded option is a default, which need not apply. A given one is obeyed or refused."""
    own_views = "views" in given or "pipeline" in given or not for_training
    views = _checked_views((given if own_views else recorded).get("views", []))
    usual = recorded.get("pipeline", "train")
    pipeline = given.get("pipeline", "eval" if usual == "train" and not for_training else usual)
    shared = {key: value for key, value in {**recorded, **given}.items() if key in VIEW_KEYS} | {"pipeline": pipeline}
    merged = [shared | view for view in views or [{}]]
    chosen = [View(**view) for view in merged]
    pipelines = {view.pipeline for view in chosen}

    for key in shared.keys() & given.keys():
        if all(_ignores(each, key, given[key]) for each in pipelines):
            _refuse_ignored(key, pipelines)
        if not own_views and not any(view[key] is given[key] for view in merged):
            raise ValueError(f"{key} has no effect, since each of the export's views has its own; give views= instead")
    for view, made in zip(views if own_views else (), chosen, strict=False):
        for key in (key for key, value in view.items() if _ignores(made.pipeline, key, value)):
            _refuse_ignored(key, {made.pipeline})

    # A shared chance of flipping is meant for the random crops if there are any, and a recorded one for training.
    flipped = {"train"} & pipelines or {name for name, keys in PIPELINES.items() if "flip" in keys}
    flipped &= {*PIPELINES} if "flip" in given else {"train", usual} if for_training else {"train"}
    recipes = []
    for view, made in zip(views or [{}], chosen, strict=True):
        flips = made.pipeline in flipped or ("flip" in view and not _ignores(made.pipeline, "flip", 1))
        recipes.append((made if flips else replace(made, flip=0)).recipe(_values(given)))
    return Views(tuple(recipes), bool(views), pipeline == "eval")


def _present(options: Options, keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: options[key] for key in keys if options.get(key) is not None}


def _without_code(recorded: Options) -> dict[str, Any]:
    """An export may come from anywhere, so nothing that it names is run."""
    safe = _present(recorded, RECIPE_KEYS)
    safe.pop("transform", None)
    if safe.get("recipe") not in [*PRESETS]:
        safe.pop("recipe", None)
    views = _checked_views(safe.get("views", []))
    return safe | {"views": [{key: view[key] for key in view if key != "transform"} for view in views]}


def choose_views(arguments: Options, recorded: Options | None = None, for_training: bool = True) -> Views:
    """From the `RECIPE_KEYS` and `VALUE_KEYS` among `open_loader`'s arguments, with the defaults of loader.json."""
    given, recorded = _present(arguments, (*RECIPE_KEYS, *VALUE_KEYS)), _without_code(recorded or {})
    crop_keys = [key for key in given if key not in ("recipe", "size", *VALUE_KEYS)]
    if "recipe" in given:
        if crop_keys:
            raise ValueError(f"{crop_keys[0]} cannot go with recipe, which describes the whole view; make it a step")
        return _from_recipe(given["recipe"], given)
    if "recipe" in recorded and for_training and not crop_keys:
        return _from_recipe(recorded["recipe"], _present(recorded, ("size",)) | given)
    return _from_options(given, recorded, for_training)


def _holds_objects(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(_holds_objects, value.values() if isinstance(value, Mapping) else value))
    return callable(value)


def rereader(arguments: Options, recorded: Options, for_training: bool) -> Callable[[], Views] | None:
    """Repeats `choose_views`, if the arguments hold transforms, whose settings their owner can change."""
    given = _present(arguments, (*RECIPE_KEYS, *VALUE_KEYS))
    return partial(choose_views, given, recorded, for_training) if _holds_objects(given) else None


def recipes_of(options: Options) -> tuple[Recipe, ...]:
    """From the `RECIPE_KEYS` among the config's. It runs the code that they name."""
    own = _present(options, RECIPE_KEYS)
    if (recipe := own.get("recipe")) is None:
        return _from_options({}, own, True).recipes
    return _from_recipe(recipe, _present(own, ("size",)) if recipe in [*PRESETS] else {}).recipes
