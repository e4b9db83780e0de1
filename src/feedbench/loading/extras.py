"""Names the libraries that are missing. Loading needs only torch, NumPy and Pillow until something asks for more."""

from collections.abc import Iterable

from feedbench.digests import library_version
from feedbench.errors import UserError

EXTRAS = {"dali": "NVIDIA DALI", "lance": "Lance", "litdata": "LitData"}
"""`feedbench install` and FEEDBENCH_EXTRAS add them under these names."""


def install_hint(library: str) -> str:
    if library not in EXTRAS:
        return f"{library} is not installed; run pip install {library}"
    return f"{EXTRAS[library]} is not installed; run FEEDBENCH_EXTRAS={library} ./run (or feedbench install {library})"


def require_libraries(libraries: Iterable[str]) -> None:
    for library in libraries:
        if not library_version(library):
            raise UserError(f"{install_hint(library)}.")
