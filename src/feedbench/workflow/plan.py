"""One configuration's tasks, and the files, figures and targets that show their results."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from feedbench.notes import Notes
from feedbench.workflow.config import Config
from feedbench.workflow.markers import Marker, producing
from feedbench.workflow.planner import Planner, Site
from feedbench.workflow.tasks import RESULTS, Task


@dataclass(frozen=True)
class Published:
    """A task's file, copied into results/<name>/."""

    target: str
    task: Task
    source: str
    caption: str


@dataclass(frozen=True)
class PlannedFigure:
    target: str
    footnote: str
    tables: tuple[str, ...] = ()
    caption: str = ""
    """This and `tables` are filled in from the figure's rule."""


class Plan(Planner):
    def __init__(self, config: Config, site: Site) -> None:
        super().__init__(site)
        self.config = config
        self.view = RESULTS / config.run_name
        self.published: dict[str, Published] = {}
        self.figures: dict[str, PlannedFigure] = {}
        self.skipped: dict[str, str] = {}
        """Why a target cannot be made from this configuration."""
        self.notices: list[str] = []
        """Warnings from planning itself."""
        self.estimates: dict[str, str] = {}
        """By stage: what to tell the user first, if the run needs that stage."""
        self.export: Task | None = None

    def make_now(self, task: Task, work: Callable[[Path], Notes | None]) -> None:
        """For the few tasks on whose results the rest of the plan depends. `work` writes into the given folder."""
        if not self.settle(task):
            with producing(task, marker := Marker()) as out:
                marker.add(work(out) or Notes())
            self.accept(task)

    def publish(self, target: str, task: Task, path: str, caption: str = "") -> None:
        """Shows the task's file of the same base name at `path` in the view, as a part of `target`.

        A CSV file with a caption also appears in the report.
        """
        self.published[path] = Published(target, task, str(task.out / path.rpartition("/")[2]), caption)

    def figure(self, target: str, name: str, note: str = "") -> None:
        """Makes the rule `fig_<name>` a part of `target`. `note` is printed at the figure's foot."""
        footnote = " ".join(part for part in ("Demo data." if self.config.demo else "", note) if part)
        self.figures[name] = PlannedFigure(target, footnote)

    def files_of(self, target: str) -> list[str]:
        """Paths in the view."""
        tables = [path for path, published in self.published.items() if published.target == target]
        return tables + [f"figures/{name}.png" for name, figure in self.figures.items() if figure.target == target]

    @property
    def default_targets(self) -> list[str]:
        """What `all` makes and the report shows."""
        studies = self.config.selected_studies
        loaders = ["advice", "loaders", "convert", "in_place"] if "loaders" in studies else []
        wanted = [*loaders, "audit", "annotations", *(study for study in studies if study != "loaders")]
        return [target for target in wanted if self.files_of(target)]
