"""The user's own code, named in the config as `module:function` or `file.py:function`."""

import ast
import importlib
import importlib.machinery
import importlib.metadata
import importlib.util
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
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


def _no_module(reference: str) -> UserError:
    folder, module, _ = _split(reference)
    return UserError(f'"{reference}": no module "{module}" in {folder} or among the installed packages.')


def _own_files(reference: str, always: bool = False) -> set[Path]:
    """The function's module and the modules beside it that it imports. Nothing is run."""
    folder, module, _ = _split(reference)
    first = _locate(module, [str(folder), *sys.path])
    if first is None:
        raise _no_module(reference)
    found, waiting = set(), [first]
    while waiting:
        file = waiting.pop()
        if file not in found:
            found.add(file)
            nearby = (_locate(name.lstrip("."), [str(folder), str(file.parent)]) for name in _imports(file, always))
            waiting += [each for each in nearby if each]
    return found


def source_digest(reference: str) -> list[str]:
    """Checksums of the user's own files, so that editing them measures again."""
    return sorted(sha256(file) for file in _own_files(reference))


def _packages(reference: str, files: Iterable[Path], always: bool) -> set[str]:
    """What these files import from elsewhere than their own folder and the standard library."""
    folder = str(_split(reference)[0])
    names = {(name.partition(".")[0], str(file.parent)) for file in files for name in _imports(file, always)}
    return {
        name
        for name, beside in names
        if name and name not in sys.stdlib_module_names
        if importlib.machinery.PathFinder.find_spec(name, [folder, beside]) is None
    }


def imported_libraries(reference: str) -> list[str]:
    """The distributions that the user's files import. A missing one is refused now, before any long work."""
    files = _own_files(reference, always=True)
    # Code that edits the search path may find what we cannot.
    if not any(b"sys.path" in file.read_bytes() for file in files):
        for name in sorted(_packages(reference, files, always=True)):
            if importlib.util.find_spec(name) is None:
                raise _missing(reference, name)
    known = importlib.metadata.packages_distributions()
    names = _packages(reference, _own_files(reference), always=False) - {"feedbench"}
    return sorted({distribution for name in names for distribution in known.get(name, ())})


def _imports(file: Path, always: bool) -> list[str]:
    """A relative name starts with a dot. `always` leaves out the imports under a def, an if or a try."""
    if file.suffix != ".py":
        return []
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError as error:
        raise UserError(f"{file}, line {error.lineno}: {error.msg}.") from None
    names = []
    for node in tree.body if always else ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent = [node.module] if node.module else []
            found = parent + [".".join([*parent, alias.name]) for alias in node.names]
            names += ["." * node.level + name for name in found]
    return names


def _missing(reference: str, module: str | None) -> UserError:
    return UserError(
        f'"{reference}" imports {module}, which is not installed in {sys.prefix}. Run feedbench in the environment '
        'that you train in: activate it, run "pip install ." in feedbench\'s folder, and then use "feedbench run" in '
        'place of "./run", with the same arguments.'
    )


@contextmanager
def running_code_of(reference: str, failure: str) -> Iterator[None]:
    """Turns what the user's code raises into an error that names it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise _missing(reference, error.name) from error
    except SystemExit as error:
        raise UserError(
            f'"{reference}" {failure}: it exits, as a script does that reads its command line; put that part under '
            'if __name__ == "__main__".'
        ) from error
    except Exception as error:
        raise UserError(f'"{reference}" {failure}: {one_line(error)}') from error


def load_function(reference: str) -> Callable[..., Any]:
    folder, module, function = _split(reference)
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    if module not in sys.modules and importlib.util.find_spec(module.partition(".")[0]) is None:
        raise _no_module(reference)
    with running_code_of(reference, "cannot be loaded"):
        found: Callable[..., Any] = getattr(importlib.import_module(module), function)
    return found
