"""What a figure's script calls: it unpacks the rule's tables, and saves the figure in the house style."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from feedbench.files import read_json
from feedbench.presenting.figures.style import house_style, save
from feedbench.workflow.jobs import reporting


class FigureJob:
    def __init__(self, snakemake: Any) -> None:
        self._input, self._output = snakemake.input, snakemake.output

    def input(self, name: str) -> Path:
        return Path(self._input[name])

    def optional_input(self, name: str) -> Path | None:
        """For a table that only some configurations publish."""
        return self.input(name) if self._input.get(name) else None

    def save(self, figure: Figure) -> None:
        footnote = read_json(self.input("stamp"))["figure"]["footnote"]
        save(figure, footnote, Path(self._output.png), Path(self._output.pdf))


@contextmanager
def drawing(snakemake: Any) -> Iterator[FigureJob]:
    with reporting(snakemake.rule, Path(snakemake.log[0])), house_style():
        yield FigureJob(snakemake)
