"""The loop that before.py and after.py share."""

import argparse
import time
from collections.abc import Callable, Iterable

import torch

import feedbench

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
Step = Callable[[torch.Tensor, torch.Tensor], None]


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Trains ResNet-18, and says how long it waits for data.")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--log", default="steps.json")
    parser.add_argument(
        "--simulate",
        type=float,
        metavar="RATE",
        help="train nothing, but sleep as a GPU of so many samples/s would let the host",
    )
    return parser.parse_args()


def resnet_step() -> Step:
    from torchvision.models import resnet18

    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = resnet18().to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    mean, std = (255 * torch.tensor(values, device=device).view(3, 1, 1) for values in (MEAN, STD))

    def step(images: torch.Tensor, labels: torch.Tensor) -> None:
        images = images.to(device)
        if images.dtype == torch.uint8:  # An export's pixels cross to the device as bytes, and are normalised there.
            images = (images - mean) / std
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels.to(device)).backward()
        optimizer.step()

    return step


def train(loader: Iterable[tuple[torch.Tensor, torch.Tensor]], given: argparse.Namespace) -> None:
    step: Step = (lambda images, _: time.sleep(len(images) / given.simulate)) if given.simulate else resnet_step()
    watched = feedbench.watch(loader, given.log)
    for _ in range(given.epochs):
        for images, labels in watched:
            step(images, labels)
