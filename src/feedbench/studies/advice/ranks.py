"""A consumer's place among the others, apart from consumer.py so that its sender need not import torch."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Rank:
    number: int
    world_size: int
    cores: list[int]
    meeting: Path
    """A folder in which the ranks wait for each other."""
