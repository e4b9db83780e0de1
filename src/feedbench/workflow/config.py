"""The configuration: every key, default and description."""

import codecs
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import yaml
from pydantic import Field, ValidationError, field_validator

from feedbench.errors import UserError
from feedbench.loading.folders.splits import SPLITS
from feedbench.preparing.annotations.config import FilterConfig
from feedbench.preparing.export.config import ExportConfig
from feedbench.preparing.sources.config import SourceConfig, SourcePath
from feedbench.sections import InputPath, OutputPath, Section, or_url
from feedbench.studies.advice.config import AdviceConfig
from feedbench.studies.layouts.config import LayoutsConfig
from feedbench.studies.loaders.config import LoadersConfig
from feedbench.studies.network.config import NetworkConfig
from feedbench.studies.training.config import TrainingConfig
from feedbench.urls import checked_options
from feedbench.workflow.efforts import Preset

T = TypeVar("T")
Study = Literal["loaders", "layouts", "training", "network"]
STUDIES: tuple[Study, ...] = ("loaders", "layouts", "training", "network")
CONFIG_VERSION = 1
_RESERVED = ("cache", "exports")
_UNSAFE = re.compile(r"[/\\{}\x00-\x1f]")


class Config(Section):
    version: int = Field(CONFIG_VERSION, ge=1)
    """The version of this file's format."""
    images: Annotated[Path | str, or_url(SourcePath)] | None = None
    """A folder, an archive, Parquet or WebDataset shards, a table of paths and labels, COCO JSON, or an HDF5 or FFCV
    file. All but the last two may be a URL. Default: the demo."""
    annotations: InputPath | None = None
    """An FFCV file, a table, or a folder or archive of XML files. Default: any inside `images`."""
    name: str | None = None
    """Results go to results/<name>/. Default: from the input's name."""
    studies: list[Study] | None = None
    """Any of loaders, layouts, training, network. Default: those whose input or keys you gave; all for the demo."""
    effort: Literal["quick", "standard", "thorough"] = "standard"
    """quick, standard or thorough."""
    machine: str | None = None
    """The label under which timings are cached. Default: the CPU model and cores."""
    cache_dir: OutputPath | None = None
    """Where the stores are written and measured. Default: results/cache."""
    seed: int = Field(0, ge=0, lt=2**31)
    """Seeds all sampling and shuffling."""
    rescan: bool = True
    """False reuses the last listing of `images`, so changes go unnoticed."""
    text_encoding: str | None = None
    """For tables and logs that are not Unicode, such as cp1251. Default: cp1252, with a warning."""
    storage_options: dict[str, Any] = Field(default_factory=dict)
    """For fsspec, as in {endpoint_url: "https://s3.example.org"}. Never a secret."""
    source: SourceConfig = SourceConfig()
    filter: FilterConfig = FilterConfig()
    loaders: LoadersConfig = LoadersConfig()
    layouts: LayoutsConfig = LayoutsConfig()
    training: TrainingConfig = TrainingConfig()
    network: NetworkConfig = NetworkConfig()
    advice: AdviceConfig = AdviceConfig()
    export: ExportConfig = ExportConfig()

    @field_validator("version")
    @classmethod
    def _known_version(cls, version: int) -> int:
        if version > CONFIG_VERSION:
            raise ValueError(f"{version} is newer than this feedbench reads ({CONFIG_VERSION}); upgrade feedbench")
        return version

    @field_validator("text_encoding")
    @classmethod
    def _known_codec(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError(
                f'"{name}" is no text encoding that Python knows; write it like cp1251 or utf-16'
            ) from None
        return codecs.lookup(name).name

    @field_validator("storage_options", mode="before")
    @classmethod
    def _no_secret(cls, given: object) -> dict[str, Any]:
        if not isinstance(given, dict):
            raise ValueError("expected keys and values, as in storage_options={anon: true}")
        return _typed(checked_options(given))

    @field_validator("name")
    @classmethod
    def _safe_name(cls, name: str) -> str:
        if name.lower() in _RESERVED:
            raise ValueError(f'"{name}" is reserved for results/{name.lower()}; choose another name')
        if _UNSAFE.search(name) or name.startswith(".") or name != name.strip() or len(name.encode()) > 120:
            raise ValueError(
                f"{name!r} must be one short folder name: no slashes, braces, leading dot or surrounding spaces"
            )
        return name

    def by_effort(self, preset: Preset[T]) -> T:
        return {"quick": preset.quick, "standard": preset.standard, "thorough": preset.thorough}[self.effort]

    def own_input(self) -> str | None:
        path = self.images or self.annotations
        if path:
            return _name_of(path)
        return self.layouts.own_input() or self.training.own_input() or self.network.own_input()

    @property
    def demo(self) -> bool:
        return self.own_input() is None

    @property
    def run_name(self) -> str:
        if self.name or self.demo:
            return self.name or "demo"
        name = re.sub(r"[^\w.+-]+", "-", self.own_input() or "").strip(".-")[:40] or "data"
        return f"{name}-data" if name.lower() in (*_RESERVED, "demo") else name

    @property
    def selected_studies(self) -> list[Study]:
        if self.studies is not None:
            return [study for study in STUDIES if study in self.studies]
        given = {study for study in STUDIES if getattr(self, study).model_fields_set}
        return [study for study in STUDIES if self.demo or study in given or (study == "loaders" and self.images)]


def _typed(value: Any) -> Any:
    """Snakemake hands over what is nested in --config as text, and a client would take "false" for true."""
    if isinstance(value, dict):
        return {key: _typed(each) for key, each in value.items()}
    if isinstance(value, str) and re.fullmatch(r"true|false|\d{1,6}(\.\d+)?", value.lower()):
        return yaml.safe_load(value.lower())
    return value


def _name_of(location: Path | str) -> str:
    path = Path(location.partition("://")[2]) if isinstance(location, str) else location
    name = (
        path.name if path is location and path.is_dir() else re.split(r"[-_]?[{*]|\.", path.name)[0] or path.parent.name
    )
    return f"{path.parent.name}-{name}" if name.lower() in SPLITS and path.parent.name else name


def load_config(given: Mapping[str, Any]) -> Config:
    """Validates what Snakemake merged from config files and --config. The first problem is a one-line error."""
    try:
        return Config.model_validate(dict(given))
    except ValidationError as error:
        problem = error.errors()[0]
        # Beside the keys, a location holds list positions and the names of a union's members.
        key = ".".join(part for part in problem["loc"] if isinstance(part, str) and re.fullmatch(r"[a-z_0-9]+", part))
        if problem["type"] == "value_error":
            cause = str(problem["ctx"]["error"])
        elif problem["type"] == "model_type":
            cause = f"expected keys and values, as in {key}={{key: value}}, but got {problem['input']!r}"
        else:
            cause = f"{problem['msg'][0].lower()}{problem['msg'][1:]}, but got {problem['input']!r}"
        place = f"config key {key}" if key else "config"
        raise UserError(f"{place}: {cause}{'' if cause.endswith(('.', '?')) else '.'}") from None
