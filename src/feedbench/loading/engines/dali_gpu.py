"""The `dali_gpu` engine: the pipeline of `dali`, but it decodes, resizes and delivers on torch's current GPU."""

import torch

from feedbench.errors import UserError
from feedbench.loading.engines.dali import DaliEngine
from feedbench.loading.engines.protocol import OrderedEngine, Settings
from feedbench.loading.samples.export import ExportSamples


def make(split: ExportSamples, settings: Settings) -> OrderedEngine:
    if not torch.cuda.is_available():
        raise UserError("the dali_gpu engine needs a GPU that torch can use; the dali engine needs none.")
    return DaliEngine(split, settings, on_gpu=True)
