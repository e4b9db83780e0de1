"""Checks the config files and the --config entries of `feedbench run`, before Snakemake reads them.

Snakemake silently drops a repeated key or option, and its own errors are tracebacks or name no file.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from feedbench.errors import UserError
from feedbench.urls import USUAL_PLACES, checked_options, checked_url, is_url

_OPTIONS = {
    "--config": "--config",
    "-C": "--config",
    "--configfile": "--configfile",
    "--configfiles": "--configfile",
    "--directory": "--directory",
    "-d": "--directory",
}
_TEXT_KEYS = ("images", "annotations", "name", "machine", "cache_dir")
_TARGETS_FIRST = "if it is a target, name it before"


def checked_arguments(given: Sequence[str]) -> list[str]:
    """The arguments, with quotes around the paths and names that Snakemake would take for something else."""
    words: list[str] = []
    values: dict[str, list[str]] = {}
    option = None
    for word in given:
        flag, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
        if flag:
            option = _OPTIONS.get(flag)
            if option in values and option != "--directory":
                raise UserError(f"{option} is given twice, and only the last would count; put all values after one.")
        if option and (equals or not flag):
            value = _checked_entry(value) if option == "--config" else value
            values.setdefault(option, []).append(value)
            option = None if equals or option == "--directory" else option
        words.append(flag + equals + value)
    default = Path(values.get("--directory", ["."])[-1], "config/config.yaml")
    for file in [default] * default.exists() + [Path(name) for name in values.get("--configfile", [])]:
        if not file.exists():
            raise UserError(f"{file}: no such config file; {_TARGETS_FIRST} --configfile.")
        if file.is_file():
            _check_file(file)
    return words


def _checked_entry(entry: str) -> str:
    key, equals, value = entry.partition("=")
    _refuse_secrets(key, value)
    if not equals:
        raise UserError(f"--config {entry}: expected key=value, quoted if it has spaces; {_TARGETS_FIRST} --config.")
    if key.lower() in ("images", "annotations") and not value.strip():
        raise UserError(f"--config {entry}: the path is empty, as from a variable that is not set.")
    if "." in key:
        section, *inner = key.split(".")
        nested = "".join(f"{{{name}: " for name in inner) + value + "}" * len(inner)
        raise UserError(f"--config {entry}: a key cannot have dots here; write '{section}={nested}'.")
    if key.lower().replace("-", "_") in _TEXT_KEYS and _is_misread(text := value.strip("'\"")):
        # Snakemake strips quotes that are at the ends.
        return "{}= '{}' ".format(key, text.replace("'", "''"))
    return entry


def _refuse_secrets(key: str, value: str) -> None:
    """Before any message, ours or Snakemake's, can repeat the entry."""
    section, _, inner = key.lower().replace("-", "_").partition(".")
    try:
        for word in filter(is_url, re.split(r"[\s'\"=](?=\w+://)", f"{key}={value}")):
            checked_url(word)
        if section == "storage_options":
            given = {inner: value} if inner else yaml.load(value, yaml.BaseLoader)
            checked_options(given if isinstance(given, dict) else {})
    except ValueError as error:
        raise UserError(f"--config: {error}.") from None
    except yaml.YAMLError:
        raise UserError(f"--config storage_options: write it like {{anon: true}}, and {USUAL_PLACES}.") from None


def _is_misread(text: str) -> bool:
    """Snakemake reads 2024_01 as 202401, 1.10 as 1.1, and `set #2` as `set`."""
    with suppress(ValueError):
        float(text)
        return True
    with suppress(yaml.YAMLError):
        return text in ("True", "False") or yaml.load(text, yaml.BaseLoader) not in (text, None)
    return False


def _check_file(file: Path) -> None:
    try:
        text = file.read_text(encoding="utf-8")
    except UnicodeDecodeError:
        raise UserError(f"{file}: this is not UTF-8 text; save it as UTF-8.") from None

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        keys = [key for key, _ in pairs]
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise UserError(f'{file}: the key "{twice[0]}" is given twice; merge the two.')
        return dict(pairs)

    with suppress(ValueError):
        if isinstance(json.loads(text, object_pairs_hook=unique), dict):
            return
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise UserError(f"{file}{_syntax_problem(text, error)}.") from None
    if not isinstance(root, yaml.MappingNode):
        raise UserError(f"{file}: this holds no keys; write lines such as `images: /data/train`, or `version: 1`.")
    _refuse_repeated_keys(file, root)


def _syntax_problem(text: str, error: yaml.YAMLError) -> str:
    if not isinstance(error, yaml.MarkedYAMLError) or not error.problem_mark:
        return ": this holds control characters; save it as UTF-8 text"
    place = f", line {error.problem_mark.line + 1}"
    if not text.startswith("\t", error.problem_mark.index):
        return f"{place}: not valid YAML or JSON ({error.problem})"
    if re.match(r"\ufeff\s*\{", text):
        return f"{place}: JSON with both tabs and a byte order mark cannot be read; save it as UTF-8 without BOM"
    return f"{place}: YAML allows no tab here; use spaces"


def _refuse_repeated_keys(file: Path, mapping: yaml.MappingNode) -> None:
    lines: dict[str, int] = {}
    for key, value in mapping.value:
        name, line = str(key.value), key.start_mark.line + 1
        if name in lines and name != "<<":
            raise UserError(f'{file}, line {line}: the key "{name}" is already on line {lines[name]}; merge the two.')
        lines[name] = line
        # An alias points back to a mapping that has been checked.
        if isinstance(value, yaml.MappingNode) and value.start_mark.index > key.start_mark.index:
            _refuse_repeated_keys(file, value)
