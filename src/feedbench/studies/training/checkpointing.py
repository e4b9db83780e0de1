"""Activation checkpointing: chosen parts of a model keep only their input, and run again in the backward pass."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from feedbench.errors import UserError, nearest

_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)


def _learns(module: nn.Module) -> bool:
    return next(module.parameters(), None) is not None


def _outermost(module: nn.Module, chosen: Callable[[nn.Module], bool]) -> Iterator[nn.Module]:
    for child in module.children():
        yield from [child] if chosen(child) else _outermost(child, chosen)


def repeated_blocks(model: nn.Module) -> list[nn.Module]:
    """The outermost composite modules whose class occurs more than once, but not stages that only line such up."""
    counts = Counter(type(module) for module in model.modules())

    def repeated(module: nn.Module) -> bool:
        composite = next(module.children(), None) is not None and type(module) not in _CONTAINERS
        return composite and counts[type(module)] > 1 and _learns(module) and not isinstance(module, nn.ModuleList)

    def stage(module: nn.Module) -> bool:
        children = list(module.children())
        return isinstance(module, _CONTAINERS) and len(set(map(type, children))) == 1 and repeated(children[0])

    return list(dict.fromkeys(_outermost(model, lambda module: repeated(module) and not stage(module))))


def _named_blocks(model: nn.Module, patterns: Sequence[str]) -> list[nn.Module]:
    chosen: set[nn.Module] = set()
    modules = {name: module for name, module in model.named_modules() if name}
    for pattern in patterns:
        found = {each for name, each in modules.items() if fnmatchcase(name, pattern) or type(each).__name__ == pattern}
        # A list of modules is never called, so its members stand for it.
        lists = {each for each in found if type(each) in (nn.ModuleList, nn.ModuleDict)}
        chosen |= (found - lists) | {member for each in lists for member in each.children()}
        if not found:
            classes = sorted({type(each).__name__ for each in modules.values()})
            raise UserError(f'config key training.checkpoint_modules: no "{pattern}"; {nearest(pattern, classes)}')
    return list(dict.fromkeys(_outermost(model, chosen.__contains__)))


def _recomputed(forward: Callable[..., Any], /, *inputs: Any, **options: Any) -> Any:
    # DenseNet goes on appending to the list that it passes, and the second run must see what the first saw.
    frozen = (list(each) if type(each) is list else each for each in inputs)
    return checkpoint(partial(forward, **options), *frozen, use_reentrant=False)


def _checkpoint_segments(chain: nn.Sequential) -> None:
    """About √n segments. Each starts at a layer with weights, since an in-place one would spoil the kept input."""
    layers = list(chain)
    starts = [at for at, layer in enumerate(layers) if _learns(layer)]
    cuts = [*starts[:: max(2, math.isqrt(len(starts)))], len(layers)]
    head = nn.Sequential(*layers[: starts[0]])
    segments = [nn.Sequential(*layers[start:end]) for start, end in pairwise(cuts)]

    def forward(values: torch.Tensor) -> torch.Tensor:
        values = head(values)
        for segment in segments:
            values = checkpoint(segment, values, use_reentrant=False)
        return values

    chain.forward = forward  # type: ignore[method-assign, assignment]


def add_checkpoints(model: nn.Module, patterns: Sequence[str] | None = None) -> None:
    """Changes the model in place. One without repeated blocks, such as VGG, has its chains cut into segments."""

    def long_chain(module: nn.Module) -> bool:
        return type(module) is nn.Sequential and sum(map(_learns, module)) > 2

    blocks = _named_blocks(model, patterns) if patterns else repeated_blocks(model)
    for block in blocks:
        block.forward = partial(_recomputed, block.forward)
    if blocks:
        return
    chains = [each for each in _outermost(nn.ModuleList([model]), long_chain) if isinstance(each, nn.Sequential)]
    if not chains:
        raise UserError("the model has no repeated blocks; name what to recompute in training.checkpoint_modules.")
    for chain in chains:
        _checkpoint_segments(chain)
