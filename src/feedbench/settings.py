"""A stage's settings are a frozen dataclass. Its fields enter the digest under which the stage's work is cached."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_type_hints

T = TypeVar("T")
Unkeyed = Annotated[T, "unkeyed"]
"""A field that cannot change a good result, such as a time limit. The digest leaves it out."""


def as_plain(value: Any) -> Any:
    """The value as JSON holds it."""
    if is_dataclass(value):
        return {field.name: as_plain(getattr(value, field.name)) for field in fields(value)}
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if isinstance(value, Mapping):
        return {key: as_plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [as_plain(each) for each in value]
    return str(value) if isinstance(value, Path) else value


def keyed_and_unkeyed(settings: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    keyed, hints = as_plain(settings), get_type_hints(type(settings), include_extras=True)
    unkeyed = {name: keyed.pop(name) for name in list(keyed) if "unkeyed" in getattr(hints[name], "__metadata__", ())}
    return keyed, unkeyed
