"""Compiles the kernel beside its source, unless that has been done.

The wheel's build and envs/setup.sh run this file by its path, so it imports only the standard library.
"""

import hashlib
import os
import platform
import shlex
import subprocess
import sys
from functools import cache
from pathlib import Path

FOLDER = Path(__file__).parent
# Contraction would let two compilers round the weights of a filter differently.
FLAGS = ("-std=gnu11", "-O3", "-ffp-contract=off", "-fvisibility=hidden", "-pthread", "-Wall", "-Wextra")
LIBRARIES = ("-lm", "-ldl")


@cache
def source_digest() -> str:
    sources = b"".join(file.read_bytes() for file in sorted(FOLDER.glob("*.[ch]")))
    return hashlib.sha256(" ".join(FLAGS).encode() + sources).hexdigest()[:12]


def library_path() -> Path:
    """It is named for its source and its processor, so one that is stale or foreign is never loaded."""
    return FOLDER / f"kernel-{source_digest()}-{platform.machine()}.so"


def compiler() -> list[str]:
    return shlex.split(os.environ.get("CC") or "cc")


def compile_to(target: Path, *options: str) -> None:
    """Raises OSError, with the compiler's words, if there is none or it fails."""
    command = [*compiler(), *FLAGS, *options, *map(str, sorted(FOLDER.glob("*.c"))), "-o", str(target), *LIBRARIES]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise OSError(f"{command[0]} failed:\n{done.stderr}")
    sys.stderr.write(done.stderr)


def build() -> Path:
    library = library_path()
    if not library.exists():
        partial = library.with_suffix(f".{os.getpid()}.partial")
        compile_to(partial, "-shared", "-fPIC")
        for stale in FOLDER.glob(f"kernel-*-{platform.machine()}.so"):
            if stale != library:
                stale.unlink(missing_ok=True)
        partial.replace(library)
    return library


if __name__ == "__main__":
    try:
        build()
    except OSError as error:
        sys.exit(f"feedbench: the pixel kernel was not built, for which it needs a C compiler: {error}")
