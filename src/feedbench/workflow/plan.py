"""One configuration's tasks, and the files, figures and targets that show their results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from feedbench.workflow.config import Config
from feedbench.workflow.jobs import Job, execute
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
    draw: str
    tables: tuple[str, ...]
    caption: str
    footnote: str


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

    def make_now(self, task: Task, work: Callable[[Job], None] | None = None) -> None:
        """For the few tasks on whose results the rest of the plan depends."""
        if not self.settle(task):
            execute(task, work=work)
            self.accept(task)

    def publish(self, target: str, task: Task, path: str, caption: str = "") -> None:
        """Shows the task's file of the same base name at `path` in the view, as a part of `target`.

        A CSV file with a caption also appears in the report.
        """
        self.published[path] = Published(target, task, str(task.out / path.rpartition("/")[2]), caption)

    def figure(self, target: str, name: str, draw: str, tables: Sequence[str], caption: str, note: str = "") -> None:
        """Adds the rule `fig_<name>`. `draw` is `module:function`; it takes the view's folder and returns a Figure.

        `tables` are the published paths that it reads. The caption says how to read the figure, whose own title
        states the finding. `note` is printed at its foot.
        """
        footnote = " ".join(part for part in ("Demo data." if self.config.demo else "", note) if part)
        self.figures[name] = PlannedFigure(target, draw, tuple(tables), caption, footnote)

    def files_of(self, target: str) -> list[str]:
        """Paths in the view."""
        tables = [path for path, published in self.published.items() if published.target == target]
        return tables + [f"figures/{name}.png" for name, figure in self.figures.items() if figure.target == target]

    @property
    def default_targets(self) -> list[str]:
        """What `all` makes and the report shows."""
        studies = self.config.selected_studies
        loaders = ["advice", "loaders", "convert"] if "loaders" in studies else []
        wanted = [*loaders, "audit", "annotations", *(study for study in studies if study != "loaders")]
        return [target for target in wanted if self.files_of(target)]
