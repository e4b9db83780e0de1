"""What a stage has to tell, beside the files that it writes."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from feedbench.buckets import Url
from feedbench.digests import digest
from feedbench.files import files_under


def stamp_of_files(path: Path) -> str:
    """Changes when a file there is written, added or removed. Nothing is read."""
    stats = (file.stat() for file in files_under(path))
    return digest([(stat.st_size, stat.st_mtime_ns) for stat in stats])


def stamp_of_objects(url: Url) -> str:
    """The same for an object or a prefix."""
    return digest(url.info() or url.objects())


@dataclass
class Notes:
    findings: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    failed: bool = False
    """The output holds a failed measurement. It is used in this run, and measured again in the next."""
    watched: list[str] = field(default_factory=list)
    """Paths outside the cache without which the work is not done."""
    stamps: dict[str, str] = field(default_factory=dict)
    """Paths outside the cache, and URLs, that must also stay as they were."""
    storage_options: dict[str, Any] = field(default_factory=dict)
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

    def watch_content(self, path: Path) -> None:
        self.stamps[str(path)] = stamp_of_files(path)

    def watch_objects(self, url: Url) -> None:
        self.stamps[str(url)] = stamp_of_objects(url)
        self.storage_options |= url.options

    def add(self, other: "Notes") -> None:
        self.findings += other.findings
        self.warnings += other.warnings
        self.failed |= other.failed
        self.watched += other.watched
        self.stamps |= other.stamps
        self.storage_options |= other.storage_options
        self.errors += other.errors
