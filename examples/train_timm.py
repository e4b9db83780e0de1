"""A timm recipe with RandAugment, random erasing and mixup: python examples/train_timm.py results/demo/export

timm's transforms take PIL images, so they read through open_dataset, which stands where ImageFolder stood.
"""

import argparse

import timm
import torch
from timm.data import Mixup, create_transform
from timm.loss import SoftTargetCrossEntropy
from torch.utils.data import DataLoader

import feedbench


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a timm model from an export.")
    parser.add_argument("export")
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=64, help="even, since mixup pairs the samples")
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()

    augment = create_transform(arguments.size, is_training=True, auto_augment="rand-m9-mstd0.5-inc1", re_prob=0.25)
    dataset = feedbench.open_dataset(arguments.export, transform=augment)
    loader = DataLoader(dataset, arguments.batch_size, shuffle=True, num_workers=arguments.workers, drop_last=True)

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model = timm.create_model(arguments.model, num_classes=len(dataset.classes)).to(device)
    mixup = Mixup(mixup_alpha=0.2, cutmix_alpha=1.0, label_smoothing=0.1, num_classes=len(dataset.classes))
    optimizer, criterion = torch.optim.AdamW(model.parameters(), lr=1e-3), SoftTargetCrossEntropy()
    for epoch in range(arguments.epochs):
        total = torch.zeros((), device=device)
        for images, labels in loader:
            mixed, targets = mixup(images.to(device), labels.to(device))
            loss = criterion(model(mixed), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach()
        print(f"epoch {epoch}: {len(loader)} batches, loss {total.item() / len(loader):.3f}")


if __name__ == "__main__":
    main()
