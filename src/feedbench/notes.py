"""What a stage has to tell, beside the files that it writes."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Notes:
    findings: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    failed: bool = False
    """The output holds a failed measurement. It is used in this run, and measured again in the next."""
    watched: list[str] = field(default_factory=list)
    """Paths outside the cache without which the work is not done."""
    errors: list[str] = field(default_factory=list)
    """Why the run must end with an error, once its tables and its report are written."""

    def say(self, finding: str) -> None:
        """A result in plain words, shown at the end of the run and in the report."""
        self.findings.append(finding)

    def warn(self, message: str) -> None:
        """Shown at the end of the run and in the report."""
        self.warnings.append(message)

    def fail(self, message: str) -> None:
        """The output says why there is no result. The run goes on, ends with this error, and the next tries again."""
        self.errors.append(message)
        self.failed = True

    def watch(self, path: Path) -> None:
        self.watched.append(str(path))

    def add(self, other: "Notes") -> None:
        self.findings += other.findings
        self.warnings += other.warnings
        self.failed |= other.failed
        self.watched += other.watched
        self.errors += other.errors
