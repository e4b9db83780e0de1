"""The model to profile, with synthetic batches and a loss."""

import difflib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from feedbench.errors import UserError, one_line
from feedbench.plugins import load_function
from feedbench.studies.workload.settings import ModelSettings
from feedbench.studies.workload.tuning import tune


@dataclass(frozen=True)
class Workload:
    name: str
    model: nn.Module
    """On the device, in training mode."""
    batch: Callable[[int], Any]
    """A batch of this size, on the device."""
    loss: Callable[[Any], torch.Tensor]
    """The forward pass over a batch, up to the scalar loss."""


class Block(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__(
            nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
            nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
        )


def small_convnet(channels: int = 3) -> nn.Module:
    """Twelve convolutions and ten classes: small enough to train on a CPU, deep enough for checkpointing."""
    widths = ((channels, 16, 2), (16, 16, 1), (16, 16, 1), (16, 32, 2), (32, 32, 1), (32, 64, 2))
    blocks = nn.Sequential(*(Block(*each) for each in widths))
    return nn.Sequential(blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))


def choose_device(requested: str) -> str:
    """`cuda` or `cpu`, for a request of `auto`, `cuda` or `cpu`."""
    if requested == "cpu":
        return "cpu"
    if torch.cuda.is_available():
        return "cuda"
    if requested == "cuda":
        cause = "no GPU is visible to torch" if torch.version.cuda else "the installed torch is built without CUDA"
        raise UserError(f"config key training.device is cuda, but {cause}; mend that, or set it to cpu.")
    return "cpu"


def _torchvision_model(name: str) -> nn.Module:
    from torchvision import models  # Seconds to import, so only for those who name one.

    known = models.list_models(module=models)
    if name not in known:
        close = difflib.get_close_matches(name, known, n=1, cutoff=0.5)
        hint = f'did you mean "{close[0]}"?' if close else "give a name such as resnet50, or module:function."
        raise UserError(f'config key training.model: torchvision has no classifier "{name}"; {hint}')
    model: nn.Module = models.get_model(name, weights=None)
    return model


def _scores(output: Any) -> torch.Tensor:
    """A classifier's scores, also where auxiliary heads or a Hugging Face output wrap them."""
    output = getattr(output, "logits", output)
    if isinstance(output, Mapping):
        output = list(output.values())
    scores = output[0] if isinstance(output, tuple | list) and output else output
    if not isinstance(scores, torch.Tensor) or scores.ndim < 2:
        raise UserError(
            "config key training.model: the model does not return scores of shape (batch, classes); "
            "let your function return (model, batch, loss) instead."
        )
    return scores


def _classifier_parts(shape: list[int]) -> tuple[Callable[[int, str], Any], Callable[[nn.Module, Any], torch.Tensor]]:
    def batch(batch_size: int, device: str) -> Any:
        return torch.randn(batch_size, *shape, device=device), torch.randint(2**30, (batch_size,), device=device)

    def loss(model: nn.Module, batch: Any) -> torch.Tensor:
        scores = _scores(model(batch[0]))
        # Only the output tells how many classes there are. A dense output gets one label for all its positions.
        labels = (batch[1] % scores.shape[1]).view(-1, *[1] * (scores.ndim - 2)).expand(-1, *scores.shape[2:])
        return nn.functional.cross_entropy(scores, labels)

    return batch, loss


def _users_model(reference: str) -> Any:
    function = load_function(reference)
    try:
        made = function()
    except Exception as error:
        raise UserError(f'config key training.model: "{reference}" raised {one_line(error)}') from error
    parts = isinstance(made, tuple) and len(made) == 3 and isinstance(made[0], nn.Module) and all(map(callable, made))
    if not parts and not isinstance(made, nn.Module):
        raise UserError(
            f'config key training.model: "{reference}" returned a {type(made).__name__}; expected a torch.nn.Module, '
            "or a tuple (model, batch, loss)."
        )
    return made


def build_workload(settings: ModelSettings, device: str) -> Workload:
    """The weights are the same in every process."""
    torch.manual_seed(0)
    reference, shape = settings.model, settings.input_shape
    if reference is None:
        if len(shape) != 3:
            raise UserError("config key training.input_shape: the built-in network takes channels, height and width.")
        made: Any = small_convnet(shape[0])
    else:
        made = _users_model(reference) if ":" in reference else _torchvision_model(reference)
    model, batch, loss = made if isinstance(made, tuple) else (made, *_classifier_parts(shape))
    model.to(device).train()
    mixed = None if settings.precision == "float32" else getattr(torch, settings.precision)

    def forward(inputs: Any) -> torch.Tensor:
        with torch.autocast(torch.device(device).type, mixed, enabled=mixed is not None):
            value: torch.Tensor = loss(model, inputs)
        return value

    if settings.tuning and torch.device(device).type == "cuda":
        tune(model, settings.tuning, lambda: forward(batch(2, device)))
    return Workload(settings.name, model, lambda batch_size: batch(batch_size, device), forward)
