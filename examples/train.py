"""Trains a small network from an export.

python examples/train.py results/demo/export
torchrun --standalone --nproc-per-node 2 examples/train.py results/demo/export
"""

import argparse
import os

import torch
from torch import distributed, nn

import feedbench


def small_network(classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in ((3, 16), (16, 32), (32, 64)):
        layers += [nn.Conv2d(inputs, outputs, 3, stride=2, padding=1), nn.GroupNorm(4, outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, classes))


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a small network from an export.")
    parser.add_argument("export")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch-size", type=int)
    arguments = parser.parse_args()

    cuda, launched = torch.cuda.is_available(), "RANK" in os.environ
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0"))) if cuda else torch.device("cpu")
    if cuda:
        torch.cuda.set_device(device)
    if launched:
        distributed.init_process_group("nccl" if cuda else "gloo")
    # The rank and the world size come from the process group. Batches arrive on the device, normalised.
    loader = feedbench.open_loader(arguments.export, batch_size=arguments.batch_size, device=device, mean=0.5, std=0.5)
    torch.manual_seed(0)
    model = small_network(len(loader.classes)).to(device)
    if launched:
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

    for epoch in range(arguments.epochs):
        loader.set_epoch(epoch)
        total, samples = torch.zeros((), device=device), 0
        for images, labels in loader:
            # An image without a class has the label -1. A batch of only those has no mean, but it has a sum.
            loss = nn.functional.cross_entropy(model(images), labels, ignore_index=-1, reduction="sum")
            loss = loss / len(labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total, samples = total + loss.detach() * len(labels), samples + len(labels)
        rank, mean = distributed.get_rank() if launched else 0, total.item() / samples
        # One write, so that the ranks' lines do not mix.
        print(f"rank {rank}, epoch {epoch}: {samples} samples in {len(loader)} batches, loss {mean:.3f}\n", end="")
    if launched:
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
