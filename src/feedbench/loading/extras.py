"""The optional libraries that `feedbench install` and FEEDBENCH_EXTRAS add under these names."""

from collections.abc import Iterable

from feedbench.digests import library_version
from feedbench.errors import UserError

EXTRAS = {"dali": "NVIDIA DALI", "lance": "Lance", "litdata": "LitData"}


def install_hint(library: str) -> str:
    if library not in EXTRAS:
        return f"{library} is not installed; run pip install {library}"
    return f"{EXTRAS[library]} is not installed; run FEEDBENCH_EXTRAS={library} ./run (or feedbench install {library})"


def require_extras(libraries: Iterable[str]) -> None:
    for library in libraries:
        if library in EXTRAS and not library_version(library):
            raise UserError(f"{install_hint(library)}.")
