"""A consumer's place among the others, apart from consumer.py so that its sender need not import torch."""

from dataclasses import dataclass
from pathlib import Path

ENDED = "ended"


@dataclass(frozen=True)
class Rank:
    number: int
    world_size: int
    cores: list[int]
    meeting: Path
    """A folder in which the ranks wait for each other."""

    def reach(self, state: str) -> None:
        (self.meeting / f"{state}-{self.number}").touch()

    def all_reached(self, state: str) -> bool:
        """A rank that has ended, perhaps by failing, keeps nobody waiting."""
        return all(
            (self.meeting / f"{state}-{number}").exists() or (self.meeting / f"{ENDED}-{number}").exists()
            for number in range(self.world_size)
        )
