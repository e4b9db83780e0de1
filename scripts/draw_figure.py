from pathlib import Path
from typing import Any

from feedbench.files import read_json
from feedbench.presenting.figures.style import draw_and_save
from feedbench.workflow.jobs import reporting_errors

snakemake: Any

figure = read_json(Path(snakemake.input.stamp))["figure"]
png, pdf = Path(snakemake.output.png), Path(snakemake.output.pdf)
with reporting_errors(snakemake.rule, Path(snakemake.log[0])):
    draw_and_save(figure["draw"], png.parents[1], figure["footnote"], png, pdf)
