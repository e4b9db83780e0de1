"""The keys under `training`."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from feedbench.sections import InputPath, Section, Size

Method = Literal["baseline", "ckpt", "quantize", "swap"]
METHODS: tuple[Method, ...] = ("baseline", "ckpt", "quantize", "swap")


class LogColumns(Section):
    """The keys and units of your training logs, where they differ from the usual ones."""

    network: str | None = None
    """The network's name. Default: network, model, or the file's name."""
    method: str | None = None
    """The memory-saving method. Default: algorithm, alg or method."""
    batch_size: str | None = None
    """The samples in one step. Default: batch_size."""
    samples_per_s: str | None = None
    """The throughput, or -1 for a failed run. Default: ips or samples_per_s."""
    step_time: str | None = None
    """The time of one step. Default: batch_time, step_time or step_time_s."""
    memory: str | None = None
    """The peak memory. Default: peak, peak_mem or peak_memory_bytes."""
    time_unit: Literal["s", "ms", "us"] = "s"
    """s, ms or us."""
    memory_unit: Literal["B", "kB", "KiB", "MB", "MiB", "GB", "GiB"] | None = None
    """B, kB, KiB, MB, MiB, GB or GiB. Default: inferred."""


class TrainingConfig(Section):
    """The training study."""

    logs: list[InputPath] | None = Field(None, min_length=1)
    """JSON Lines, CSV or TSV files, logs of feedbench.watch, or folders of them. Default: profile `model` here."""
    columns: LogColumns = LogColumns()
    variants: list[str] = Field(["fp16", "layer_num", "hidden_size", "grad_acc", "mem_budget"])
    """Keys of the logs whose values each get their own fit."""
    rename_methods: dict[str, str] = Field({})
    """Merges two spellings, as in {ckpt_swap: swap_ckpt}."""
    where: dict[str, Any] = Field({})
    """Use only such rows, as in {network: resnet50, fp16: O1}."""
    device_memory: Size | None = None
    """That of the device you will train on, such as 16GiB. Default: the profiled GPU's."""
    usable_share: float = Field(0.8, gt=0, le=1)
    """The share of that memory which tensors can fill."""
    use_failures: bool = True
    """Whether failed runs lower the largest batch."""
    device: Literal["auto", "cuda", "cpu"] = "auto"
    """cuda, cpu, or auto for a GPU if there is one."""
    model: str | None = None
    """A torchvision classifier such as resnet50, or module:function that returns a classifier or (model, batch, loss),
    with batch(size, device) and loss(model, batch). Default: a small built-in network."""
    input_shape: list[Annotated[PositiveInt, Field(le=65536)]] | None = Field(None, min_length=1, max_length=5)
    """The shape of a classifier's sample. Default: 3, 224, 224."""
    optimizer: Literal["sgd", "adamw"] = "sgd"
    """sgd (with momentum) or adamw."""
    precision: Literal["float32", "bfloat16", "float16"] = "float32"
    """float32, or mixed precision with bfloat16 or float16."""
    cudnn_benchmark: bool = True
    """Let cuDNN pick each convolution's fastest algorithm."""
    channels_last: bool = True
    """On a GPU, keep channels last in memory."""
    tf32: bool = True
    """On a GPU, allow TensorFloat-32."""
    methods: list[Method] = Field(list(METHODS), min_length=1)
    """ckpt is activation checkpointing, and quantize keeps 8-bit activations. The baseline always runs."""
    checkpoint_modules: list[str] | None = Field(None, min_length=1)
    """What ckpt recomputes, as in Bottleneck or layer1.*. Default: the repeated blocks."""
    batch_sizes: list[Annotated[PositiveInt, Field(le=2**20)]] | None = Field(None, min_length=1, max_length=200)
    """The batch sizes to profile. Default: on a GPU, up to the largest that fits."""
    repeats: int | None = Field(None, ge=1, le=100)
    """Rounds, with a turn for each method and batch size."""
    seconds: PositiveFloat | None = None
    """The least length of a turn."""
    timeout_s: PositiveFloat = 600
    """A step that takes this long counts as hanging."""

    @field_validator("variants", "checkpoint_modules")
    @classmethod
    def _split_at_commas(cls, names: list[str]) -> list[str]:
        return list(dict.fromkeys(part.strip() for name in names for part in name.split(",") if part.strip()))

    @field_validator("where")
    @classmethod
    def _plain_values(cls, where: dict[str, Any]) -> dict[str, Any]:
        lists = {key: list(given) if isinstance(given, list | tuple) else [given] for key, given in where.items()}
        for key, values in lists.items():
            if not values or not all(each is None or isinstance(each, str | int | float) for each in values):
                raise ValueError(f'"{key}" needs a value or a list of values, but got {where[key]!r}')
        return lists

    @field_validator("model")
    @classmethod
    def _model_name(cls, model: str) -> str:
        if ":" in model:
            return model.strip()
        if not re.fullmatch(r"\w+", model.strip()):
            raise ValueError(f'"{model}" is neither a torchvision name such as resnet50 nor module:function')
        return model.strip().lower()

    @model_validator(mode="after")
    def _filter_needs_logs(self) -> Self:
        for key in ("where", "columns", "rename_methods"):
            if not self.logs and getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"{key} applies to logs, and no logs were given")
        return self

    def own_input(self) -> str | None:
        if self.logs:
            first = self.logs[0]
            if len(self.logs) > 1 and first.parent.name and all(each.parent == first.parent for each in self.logs):
                return first.parent.name
            return first.name if first.is_dir() else first.name.split(".")[0] or "training"
        return self.model.rpartition(":")[2] or "model" if self.model else None
