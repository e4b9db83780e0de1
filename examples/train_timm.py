"""A timm recipe with RandAugment, random erasing and mixup: python examples/train_timm.py results/demo/export"""

import argparse

import timm
import torch
from timm.data import Mixup, create_transform
from timm.loss import SoftTargetCrossEntropy

import feedbench


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a timm model from an export.")
    parser.add_argument("export")
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=64, help="even, since mixup pairs the samples")
    arguments = parser.parse_args()

    augment = create_transform(arguments.size, is_training=True, auto_augment="rand-m9-mstd0.5-inc1", re_prob=0.25)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    loader = feedbench.open_loader(
        arguments.export, recipe=augment, batch_size=arguments.batch_size, drop_last=True, device=device
    )
    model = timm.create_model(arguments.model, num_classes=len(loader.classes)).to(device)
    mixup = Mixup(mixup_alpha=0.2, cutmix_alpha=1.0, label_smoothing=0.1, num_classes=len(loader.classes))
    optimizer, criterion = torch.optim.AdamW(model.parameters(), lr=1e-3), SoftTargetCrossEntropy()
    for epoch in range(arguments.epochs):
        total = torch.zeros((), device=device)
        for images, labels in loader:
            mixed, targets = mixup(images, labels)
            loss = criterion(model(mixed), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach()
        print(f"epoch {epoch}: {len(loader)} batches, loss {total.item() / len(loader):.3f}")


if __name__ == "__main__":
    main()
