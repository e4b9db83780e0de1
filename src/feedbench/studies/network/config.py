"""The keys under `network`."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator, model_validator

from feedbench.errors import nearest
from feedbench.sections import InputPath, Section

MAX_RANKS = 65536
COLLECTIVES = (
    *("all_reduce", "all_gather", "reduce_scatter", "alltoall", "alltoallv", "sendrecv"),
    *("broadcast", "reduce", "gather", "scatter", "hypercube"),
)
Ranks = Annotated[int, Field(ge=1, le=MAX_RANKS)]


def collective_name(spelling: str) -> str | None:
    """`AllReduce`, `all-reduce`, `MPI_Allreduce` and `all_reduce_perf` are all `all_reduce`."""
    letters = re.sub(r"[^a-z]", "", spelling.lower()).removeprefix("mpi").removeprefix("nccl").removesuffix("perf")
    return {**{name.replace("_", ""): name for name in COLLECTIVES}, "bcast": "broadcast"}.get(letters)


class NetworkLog(Section):
    """A log, with the facts that it does not state itself."""

    path: InputPath
    """The file, or a folder of them."""
    ranks: Ranks | None = None
    """The number of processes that took part."""
    nodes: Ranks | None = None
    """The number of machines that they ran on."""
    collective: str | None = None
    """Such as all_reduce or all_gather."""

    @field_validator("collective")
    @classmethod
    def _known_collective(cls, given: str) -> str:
        if not (name := collective_name(given)):
            raise ValueError(f'unknown collective "{given}"; {nearest(given, COLLECTIVES)}')
        return name

    @model_validator(mode="after")
    def _a_rank_on_each_node(self) -> Self:
        if self.ranks and self.nodes and self.nodes > self.ranks:
            raise ValueError(f"{self.ranks} ranks cannot run on {self.nodes} nodes")
        return self


class NetworkConfig(Section):
    """The network study."""

    logs: list[NetworkLog] | None = Field(None, min_length=1, max_length=200)
    """Logs of nccl-tests or OSU, or tables of ranks, bytes and seconds. An entry is a path, or {path, ranks, nodes,
    collective}. Default: measure here."""
    preset: Literal["1gbe", "10gbe", "10gbe-allreduce"] | None = None
    """Published Ethernet timings: 1gbe, 10gbe or 10gbe-allreduce. It fills the logs' gaps across nodes."""
    ranks: list[Ranks] | None = Field(None, min_length=1, max_length=32)
    """The rank counts to schedule for. Default: those of the logs or the preset, else 2."""
    density: float = Field(0.01, gt=0, le=1)
    """The share of each gradient that sparsification keeps."""
    batch_size: int = Field(32, ge=1, le=2**20)
    """One rank's batch, at which `training.model` is profiled."""
    layers: InputPath | None = None
    """A table with a row per gradient tensor, in place of that profile."""
    forward_s: NonNegativeFloat | None = None
    """The forward pass, for `layers`. Default: the table's, else half the backward pass."""
    topk_constant: PositiveFloat | Literal["v100", "p102-100"] | None = None
    """s in a top-k selection's s·n·log2(n) seconds, or v100 or p102-100. Default: fitted here."""
    timeout_s: PositiveFloat = 600
    """A collective or step that takes this long counts as hanging."""

    @field_validator("logs", mode="before")
    @classmethod
    def _paths_as_entries(cls, logs: Any) -> Any:
        return [each if isinstance(each, dict | NetworkLog) else {"path": each} for each in logs]

    @model_validator(mode="after")
    def _forward_needs_layers(self) -> Self:
        if self.forward_s is not None and not self.layers:
            raise ValueError("forward_s applies to a table of layers, and no layers were given")
        return self

    def own_input(self) -> str | None:
        paths = [log.path for log in self.logs or []] or ([self.layers] if self.layers else [])
        if len(paths) > 1 and len({path.parent for path in paths}) == 1 and paths[0].parent.name:
            return paths[0].parent.name
        return (paths[0].name.split(".")[0] or "network") if paths else None
