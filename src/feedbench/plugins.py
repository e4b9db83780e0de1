"""The user's own code, named in the config as `module:function` or `file.py:function`."""

import ast
import importlib
import importlib.machinery
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from feedbench.errors import UserError, one_line
from feedbench.files import sha256


def _split(reference: str) -> tuple[Path, str, str]:
    """The folder to search first, the module and the function."""
    module, _, function = reference.rpartition(":")
    if not module or not function.isidentifier():
        raise UserError(f'"{reference}" does not name a function; write it as module:function.')
    if module.endswith(".py"):
        return Path(module).absolute().parent, Path(module).stem, function
    return Path.cwd(), module, function


def _locate(module: str, folders: list[str]) -> Path | None:
    """A module's file, found without importing it or its parents."""
    spec = None
    for part in module.split("."):
        spec = importlib.machinery.PathFinder.find_spec(part, folders)
        if spec is None:
            return None
        folders = list(spec.submodule_search_locations or [])
    return Path(spec.origin) if spec and spec.origin else None


def source_digest(reference: str) -> list[str]:
    """Checksums of the function's module and of the modules beside it that it imports. Nothing is run."""
    folder, module, _ = _split(reference)
    first = _locate(module, [str(folder), *sys.path])
    if first is None:
        raise UserError(f'"{reference}": no module "{module}" in {folder} or among the installed packages.')
    found, waiting = set(), [first]
    while waiting:
        file = waiting.pop()
        if file not in found:
            found.add(file)
            nearby = (_locate(name, [str(folder), str(file.parent)]) for name in _imports(file))
            waiting += [each for each in nearby if each]
    return sorted(sha256(file) for file in found)


def _imports(file: Path) -> list[str]:
    if file.suffix != ".py":
        return []
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError as error:
        raise UserError(f"{file}, line {error.lineno}: {error.msg}.") from None
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent = [node.module] if node.module else []
            names += parent + [".".join([*parent, alias.name]) for alias in node.names]
    return names


def load_function(reference: str) -> Callable[..., Any]:
    folder, module, function = _split(reference)
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        found: Callable[..., Any] = getattr(importlib.import_module(module), function)
    except Exception as error:
        raise UserError(f'"{reference}" cannot be loaded: {one_line(error)}') from error
    return found
