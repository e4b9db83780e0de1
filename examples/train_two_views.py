"""Contrastive training, as in SimCLR, on two crops from one decoding: python examples/train_two_views.py EXPORT"""

import argparse

import torch
from torch import nn
from train import small_network

import feedbench


def contrastive_loss(first: torch.Tensor, second: torch.Tensor, temperature: float = 0.2) -> torch.Tensor:
    """Each crop must pick out the other crop of its picture from the whole batch."""
    points = nn.functional.normalize(torch.cat([first, second]), dim=1)
    likeness = (points @ points.T / temperature).fill_diagonal_(-torch.inf)
    return nn.functional.cross_entropy(likeness, torch.arange(len(points), device=points.device).roll(len(first)))


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains without labels from an export.")
    parser.add_argument("export")
    parser.add_argument("--size", type=int, default=160)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch-size", type=int)
    arguments = parser.parse_args()

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    loader = feedbench.open_loader(
        arguments.export,
        batch_size=arguments.batch_size,
        recipe="simclr",
        size=arguments.size,
        drop_last=True,
        device=device,
        mean=(0.485, 0.456, 0.406),
        std=(0.229, 0.224, 0.225),
    )
    model = small_network(32).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for epoch in range(arguments.epochs):
        total = torch.zeros((), device=device)
        for (first, second), _ in loader:
            loss = contrastive_loss(model(first), model(second))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach()
        print(f"epoch {epoch}: {len(loader)} batches, loss {total.item() / len(loader):.3f}")


if __name__ == "__main__":
    main()
