"""Sets up a model on CUDA as a tuned training loop does. Without this, the demand for data would be understated."""

from collections.abc import Callable

import torch

from feedbench.studies.workload.settings import CudaTuning


def tune(model: torch.nn.Module, tuning: CudaTuning, trial: Callable[[], torch.Tensor]) -> None:
    """`trial` gives the loss of a small batch."""
    torch.backends.cudnn.benchmark = tuning.cudnn_benchmark
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tuning.tf32
    # A convolution takes the layout of its weights. torch has no channels-last for a mix of 2D and 3D ones.
    ranks = {tensor.ndim for tensor in (*model.parameters(), *model.buffers())}
    if not tuning.channels_last or 4 not in ranks or 5 in ranks:
        return
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    try:
        trial().backward()
    except RuntimeError as error:
        if "view size is not compatible" not in str(error):
            raise
        print("This model calls view() in a way that rules out channels-last, so it is profiled without.")
        model.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    model.zero_grad()
