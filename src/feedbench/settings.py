"""A stage's settings are a frozen dataclass. Its fields enter the digest under which the stage's work is cached."""

from collections.abc import Mapping
from dataclasses import MISSING, Field, fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_type_hints

T = TypeVar("T")
Unkeyed = Annotated[T, "unkeyed"]
"""A field that cannot change a good result, such as a time limit. The digest leaves it out."""
UnlessDefault = Annotated[T, "unless default"]
"""A field that enters the digest only when it differs from its default, so that adding it keeps users' caches."""


def _marked(settings: Any, mark: str) -> set[str]:
    hints = get_type_hints(type(settings), include_extras=True)
    return {name for name, hint in hints.items() if mark in getattr(hint, "__metadata__", ())}


def _default(field: "Field[Any]") -> Any:
    return field.default if field.default_factory is MISSING else field.default_factory()


def as_plain(value: Any) -> Any:
    """The value as JSON holds it. A section of the configuration counts by the keys that differ from their default."""
    if is_dataclass(value):
        optional = _marked(value, "unless default")
        return {
            field.name: as_plain(getattr(value, field.name))
            for field in fields(value)
            if field.name not in optional or getattr(value, field.name) != _default(field)
        }
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_defaults=True)
    if isinstance(value, Mapping):
        return {key: as_plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [as_plain(each) for each in value]
    return str(value) if isinstance(value, Path) else value


def keyed_and_unkeyed(settings: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    keyed, names = as_plain(settings), _marked(settings, "unkeyed")
    unkeyed = {name: keyed.pop(name) for name in list(keyed) if name in names}
    return keyed, unkeyed
