"""The keys under `layouts`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from feedbench.sections import InputPath, Section, Size
from feedbench.studies.layouts.choices import (
    CODECS,
    LAYOUTS,
    LIBRARIES,
    PATTERNS,
    Codec,
    Layout,
    LibraryName,
    Pattern,
    applies,
    codec_in,
)


class LayoutsConfig(Section):
    """The HDF5 layout study."""

    arrays: list[InputPath] | None = Field(None, min_length=1)
    """Arrays and their labels, as .npy, .npz or IDX files. Default: thumbnails of `images`, unless `files` is given."""
    files: list[InputPath] | None = Field(None, min_length=1)
    """Your own HDF5 files, to measure in place."""
    samples: int | None = Field(None, ge=1, le=10_000_000)
    """The samples in each written file."""
    libraries: list[LibraryName] = Field(list(LIBRARIES), min_length=1)
    """The libraries to compare."""
    layouts: list[Layout] = Field(list(LAYOUTS), min_length=1)
    """The layouts to compare."""
    codecs: list[Codec] | None = Field(None, min_length=1)
    """Any of none, zlib, blosc, blosc:lz4, blosc:zstd; for PyTables also bzip2 and blosc2, and for h5py lzf."""
    levels: list[Annotated[int, Field(ge=1, le=9)]] = Field([5], min_length=1)
    """The compression levels, from 1 to 9."""
    chunk_rows: list[int | Literal["auto"]] | None = Field(None, min_length=1)
    """Samples per chunk, as in [1, 50, auto]. auto is the library's choice."""
    pytables_attributes: bool = True
    """False omits PyTables' attributes on every node, which writes faster."""
    patterns: list[Pattern] = Field(list(PATTERNS), min_length=1)
    """The ways of reading."""
    page_cache: list[Literal["warm", "cold"]] = Field(["warm", "cold"], min_length=1)
    """The states of the page cache."""
    chunk_cache: Size | None = None
    """HDF5's chunk cache, such as 64MiB. Default: the library's, scaled to the sample."""
    repeats: int | None = Field(None, ge=1, le=1000)
    """Timed repeats of each pattern."""
    seconds: float | None = Field(None, gt=0, le=3600)
    """The time limit of one repeat."""

    @field_validator("chunk_rows", mode="before")
    @classmethod
    def _rows_or_auto(cls, given: Any) -> Any:
        words = [str(each).strip().lower() for each in given]
        for word in words:
            if word not in ("auto", "automatic") and not (word.isdecimal() and int(word) > 0):
                raise ValueError(f'"{word}" is neither a number of rows above 0 nor auto')
        return [int(word) if word.isdecimal() else "auto" for word in words]

    @model_validator(mode="after")
    def _something_to_measure(self) -> Self:
        for codec in self.codecs or []:
            if not any(codec_in(library, codec) for library in self.libraries):
                library, other = self.libraries[0], next(each for each in LIBRARIES if codec_in(each, codec))
                raise ValueError(
                    f'{library} has no codec "{codec}" here; choose from {", ".join(CODECS[library])}, or add {other} '
                    "to layouts.libraries"
                )
        if not any(applies(pattern, layout) for pattern in self.patterns for layout in self.layouts):
            raise ValueError(
                f"none of the patterns applies to {' or '.join(self.layouts)}: whole and buffered need single_array, "
                "and walk needs a node or group per sample"
            )
        return self

    def own_input(self) -> str | None:
        paths = self.arrays or self.files
        if not paths:
            return None
        return paths[0].name if paths[0].is_dir() else paths[0].name.split(".")[0]
