"""The stage that finds the user's recipe, in `loaders.recipe` or in the Dataset of `loaders.baseline`.

It writes `recipe.json` if there is one. A recipe from the Dataset is also pickled, so that no candidate has to make
that Dataset, which may take minutes.
"""

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from feedbench.errors import UserError, one_line
from feedbench.files import read_json, write_json
from feedbench.loading.recipes.choosing import recipes_of
from feedbench.loading.recipes.recipe import Recipe
from feedbench.loading.recipes.translation import translate
from feedbench.measuring.processes import run_fresh
from feedbench.notes import Notes
from feedbench.plugins import load_function
from feedbench.studies.loaders.settings import RecipeSettings

_FACTS, _PICKLED = "recipe.json", "recipe.pickle"


@dataclass(frozen=True)
class RecipeFacts:
    steps: str
    size: int
    """The long side of the first view."""
    views: int
    """0 stands for one view that is not in a list."""
    baseline: str | None = None
    """The function from whose Dataset it was read."""


def recipe_facts(folder: Path | None) -> RecipeFacts | None:
    return RecipeFacts(**read_json(folder / _FACTS)) if folder and (folder / _FACTS).exists() else None


def baselines_recipe(folder: Path | None) -> Recipe | None:
    if not (folder and (facts := recipe_facts(folder)) and facts.baseline):
        return None
    in_python, pickled = pickle.loads((folder / _PICKLED).read_bytes())
    if in_python:
        load_function(facts.baseline)  # Its module may hold the classes of those steps.
    recipe: Recipe = pickle.loads(pickled)
    return recipe


def _write_facts(recipes: Sequence[Recipe], settings: RecipeSettings, out: Path) -> None:
    stages = [stage for recipe in recipes for stage in recipe.stages()]
    steps = [*dict.fromkeys(name for stage in stages for name in stage.names)]
    steps += ["steps in Python"] * any(stage.python for stage in stages)
    size = max(next((stage.size for stage in stages if stage.size), [settings.size]))
    views = len(recipes) if len(recipes) > 1 else 0
    write_json(out / _FACTS, asdict(RecipeFacts(", ".join(steps), size, views, settings.baseline)))


def _read_baseline(settings: RecipeSettings, out: Path) -> Iterator[None]:
    from feedbench.studies.loaders.baselines.user_probes import whole_transform

    assert settings.baseline
    yield
    transform = whole_transform(load_function(settings.baseline)())
    recipe = translate(transform) if transform else None
    # Where Python would get the whole picture, `transform=` after our own crop is the better way to switch.
    if recipe and recipe.size:
        try:
            # Without its stock form, a recipe is loaded without importing torchvision.
            pickled = pickle.dumps(recipe if recipe.python else replace(recipe, stock=Recipe.stock))
        except (pickle.PicklingError, AttributeError, TypeError):  # It holds a lambda or a local class.
            return
        (out / _PICKLED).write_bytes(pickle.dumps((bool(recipe.python), pickled)))
        _write_facts([recipe], settings, out)


def read_recipe(settings: RecipeSettings, out: Path) -> Notes:
    if settings.baseline:
        # The baseline's own row tells why it fails.
        return Notes(
            failed=run_fresh(partial(_read_baseline, settings, out), timeout_s=settings.timeout_s).status != "ok"
        )
    try:
        recipes = recipes_of(settings.options)
    except ValueError as error:
        raise UserError(f"config key loaders.recipe: {one_line(error)}") from error
    _write_facts(recipes, settings, out)
    return Notes()
