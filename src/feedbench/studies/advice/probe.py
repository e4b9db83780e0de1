"""Looks at crops through a trained model, to see whether an encoding changes what the model makes of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from feedbench.errors import UserError, one_line
from feedbench.plugins import load_function
from feedbench.studies.advice.crop_pairs import Pair
from feedbench.studies.advice.settings import names_a_function

_KEY = "config key advice.probe_model"


class _Normalised(torch.nn.Module):
    """A timm model behind the normalisation that it was trained with. It returns its scores and its features."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.mean, self.std = (torch.tensor(model.pretrained_cfg[key]).view(-1, 1, 1) for key in ("mean", "std"))

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor | None, torch.Tensor]:
        maps = self.model.forward_features((images - self.mean) / self.std)
        scores = self.model.forward_head(maps) if self.model.num_classes else None
        return scores, self.model.forward_head(maps, pre_logits=True)


def _timm_model(name: str) -> torch.nn.Module:
    try:
        import timm
    except ImportError:
        raise UserError(f'{_KEY}: "{name}" needs timm; run pip install timm, or give module:function.') from None
    try:
        return _Normalised(timm.create_model(name.removeprefix("timm/"), pretrained=True))
    except Exception as error:
        raise UserError(f'{_KEY}: timm could not load "{name}" with its weights: {one_line(error)}') from error


def _users_model(reference: str) -> torch.nn.Module:
    function = load_function(reference)
    try:
        model = function()
    except Exception as error:
        raise UserError(f'{_KEY}: "{reference}" raised {one_line(error)}') from error
    if not isinstance(model, torch.nn.Module):
        raise UserError(f'{_KEY}: "{reference}" returned a {type(model).__name__}; expected a torch.nn.Module.')
    return model


class Probe:
    """A model takes float RGB from 0 to 1, and returns its scores, or its scores and its features."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._model = (_users_model(name) if names_a_function(name) else _timm_model(name)).eval()

    def _look(self, crops: np.ndarray) -> tuple[torch.Tensor | None, torch.Tensor]:
        images = torch.from_numpy(crops).permute(0, 3, 1, 2).float().div_(255)
        try:
            with torch.inference_mode():
                output = self._model(images)
        except Exception as error:
            shape = tuple(images.shape)
            raise UserError(f'{_KEY}: "{self._name}" fails on a batch of shape {shape}: {one_line(error)}') from error
        scores, features = output if isinstance(output, tuple) and len(output) == 2 else (output, output)
        if not torch.is_tensor(features) or not (scores is None or (torch.is_tensor(scores) and scores.ndim == 2)):
            raise UserError(
                f'{_KEY}: "{self._name}" must return scores of shape (batch, classes), or those and features.'
            )
        return scores, features.flatten(1)

    def compare(self, pairs: Sequence[Pair]) -> list[tuple[float, float]]:
        """For each pair, whether the top class agrees (NaN without classes), and the cosine of the features."""
        scores, features = self._look(np.stack([crop for pair in pairs for crop in (pair.source, pair.stored)]))
        cosines = torch.nn.functional.cosine_similarity(features[::2].double(), features[1::2].double()).tolist()
        if scores is None:
            return [(np.nan, cosine) for cosine in cosines]
        top = scores.argmax(1)
        return list(zip((top[::2] == top[1::2]).double().tolist(), cosines, strict=True))
