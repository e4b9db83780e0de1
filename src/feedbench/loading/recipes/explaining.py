"""Tells where each step of a recipe runs."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from feedbench.loading.pixels.kernel.binding import load_kernel
from feedbench.loading.recipes.functions import name_of
from feedbench.loading.recipes.recipe import Recipe, Values


def _type(values: Values) -> str:
    return "a PIL picture" if values.form == "pil" else f"a {values.dtype} tensor"


def _lines(recipe: Recipe, device: str | None) -> Iterator[str]:
    place, condition = "kernel" if load_kernel() else "Pillow", ""
    for stage in recipe.stages():
        if stage.names or not condition:
            yield f"  {place + ':':8}{', '.join(stage.names) or 'decodes the whole picture'}{condition}"
        if python := stage.python:
            names = list(map(name_of, python.functions))
            why = python.reason.replace("it", names[0], 1) if len(names) > 1 else python.reason
            yield f"  Python: {', '.join(names)} (given {_type(python.takes)}; {why})"
            condition = f" (if Python returns {_type(python.takes)})"
    if device and recipe.values and recipe.values.floats:
        yield f"  {device + ':':8}the conversion from bytes{', and erasing' * recipe.erases}"


def _result(recipe: Recipe) -> str:
    if (values := recipe.values) is None:
        return "whatever Python returns"
    size = " x ".join(map(str, recipe.size)) if recipe.size else "a size that follows from the picture's"
    return f"{values.channels} x {size}, {values.dtype}{', normalised' * values.normalised}"


def explain(recipes: Sequence[Recipe], device: str | None = None) -> str:
    """`device` is where bytes are normalised, if the kernel does not do that."""
    lines, first = [], 1
    for recipe, alike in groupby(recipes):
        last = first + len(list(alike)) - 1
        title = "Each sample" if len(recipes) == 1 else f"View {first}" if first == last else f"Views {first} to {last}"
        lines += [f"{title}: {_result(recipe)}", *_lines(recipe, device)]
        first = last + 1
    return "\n".join(lines)


def python_notice(recipes: Sequence[Recipe]) -> str | None:
    """One line that names a step that stayed in Python, if any did."""
    python = next((recipe.python for recipe in recipes if recipe.python), None)
    if python is None:
        return None
    return (
        f"{name_of(python.functions[0])} runs in Python for each sample, since {python.reason}; "
        "loader.explain() shows where each step runs"
    )
