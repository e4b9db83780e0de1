"""What every section of the configuration shares: strict keys, forgiving spelling, paths and sizes."""

import os
import re
import types
import typing
from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, GetPydanticSchema, model_validator
from pydantic_core import core_schema

from feedbench.errors import nearest
from feedbench.units import parse_bytes
from feedbench.urls import checked_url, is_url


class Section(BaseModel):
    """A group of keys. The docstring under each field is its description in config.yaml and in the docs."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        tidy = {}
        for key, value in given.items():
            name = str(key).strip().lower().replace("-", "_")
            if name.partition(":")[0] in cls.model_fields and ":" in name:
                raise ValueError(f'"{key}" needs a space after its colon')
            if name not in cls.model_fields:
                raise ValueError(f'unknown key "{key}"; {nearest(name, cls.model_fields)}')
            if name in tidy:
                raise ValueError(f'the key "{name}" is given twice')
            # Snakemake hands over `null` from --config as text.
            if value is not None and value not in ("null", "~", ""):
                tidy[name] = _coerce(value, cls.model_fields[name].annotation)
        return tidy

    def own_input(self) -> str | None:
        """A name for the user's own input to this study, or None if it would run on demo data."""
        return None


def _options(annotation: Any) -> list[Any]:
    origin = typing.get_origin(annotation)
    if origin is Annotated:
        return _options(typing.get_args(annotation)[0])
    if origin in (typing.Union, types.UnionType):
        return [option for member in typing.get_args(annotation) for option in _options(member)]
    return [annotation]


def _coerce(value: Any, annotation: Any) -> Any:
    """One value stands for a list of one, `a,b` for a list of names or numbers, and names ignore letter case."""
    options = _options(annotation)
    # YAML reads 2024-01-31 as a date, and yes and no as truth values, which would pass for 1 and 0.
    if isinstance(value, date) or (
        isinstance(value, bool) and bool not in options and (int in options or float in options)
    ):
        return str(value).lower() if isinstance(value, bool) else str(value)
    for option in options:
        if typing.get_origin(option) is list:
            item = typing.get_args(option)[0]
            if not isinstance(value, list | tuple):
                simple = all(each in (int, float) or typing.get_origin(each) is Literal for each in _options(item))
                value = value.split(",") if simple and isinstance(value, str) else [value]
            return [_coerce(each, item) for each in value]
        if typing.get_origin(option) is Literal and isinstance(value, str):
            names = {str(name).lower(): name for name in typing.get_args(option)}
            value = names.get(value.strip().lower(), value)
    return value


def known_keys(given: dict[str, str], known: Iterable[str]) -> dict[str, str]:
    """The mapping with each key in its known spelling."""
    names = {name.lower().replace("_", ""): name for name in known}
    keys = [key.strip().lower().replace("_", "").replace("-", "") for key in given]
    for key, spelled in zip(keys, given, strict=True):
        if key not in names:
            raise ValueError(f'unknown key "{spelled}"; {nearest(spelled, names.values())}')
    return {names[key]: own for key, own in zip(keys, given.values(), strict=True)}


def _as_text(value: Any) -> Any:
    # A folder named 2024 arrives as a number.
    return str(value) if isinstance(value, int | float) and not isinstance(value, bool) else value


def _absolute(path: Path) -> Path:
    try:
        path = path.expanduser().absolute()
    except RuntimeError:
        raise ValueError(f"{path.parts[0]} is nobody's home folder; for your own, start with ~/") from None
    for each in (path, *path.parents):
        if re.fullmatch(r"\$\{?[A-Za-z_]\w*\}?", each.name) and not each.exists():
            raise ValueError(f"variables such as {each.name} are not expanded here; write the path out")
        if each.name == "..":
            # After a link, `..` leads to the parent of the link's target.
            return each.resolve() / path.relative_to(each)
    return path


def existing(path: Path) -> Path:
    if not path.exists():
        raise ValueError(f"{path} does not exist")
    if not os.access(path, os.R_OK):
        raise ValueError(f"{path} cannot be read; check its permissions")
    return path


def _as_bytes(size: Any) -> Any:
    if not isinstance(size, str | int | float):
        return size
    if re.fullmatch(r"\d{1,3}(\.\d+)?", str(size).strip()) and float(size):
        raise ValueError(f"{size} has no unit; write it like {size}GiB or {size} MB")
    return parse_bytes(size) if isinstance(size, str) else size


def or_url(local: Any) -> GetPydanticSchema:
    """Marks a key that takes a URL, which stays text, or else a path of the type `local`."""

    def either(value: Any, as_path: Any) -> Any:
        return checked_url(value) if is_url(value) else as_path(value)

    as_text = core_schema.plain_serializer_function_ser_schema(str, when_used="json")
    return GetPydanticSchema(
        lambda _, handler: core_schema.no_info_wrap_validator_function(
            either, handler.generate_schema(local), serialization=as_text
        )
    )


def _local(value: Any) -> Any:
    if is_url(value):
        raise ValueError("this key takes a local path, not a URL; download the file")
    return _as_text(value)


OutputPath = Annotated[Path, BeforeValidator(_local), AfterValidator(_absolute)]
InputPath = Annotated[OutputPath, AfterValidator(existing)]
OutputLocation = Annotated[Path | str, or_url(OutputPath)]
Size = Annotated[int, BeforeValidator(_as_bytes), Field(gt=0)]
