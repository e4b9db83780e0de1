"""Accelerate, with one line added: accelerate launch examples/train_accelerate.py /data/train

The schedule, the metrics and resuming are Accelerate's own. The folder may also be an export.
"""

import argparse

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader
from torchvision import models, transforms

import feedbench


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a ResNet with Accelerate.")
    parser.add_argument("images")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=64)
    arguments = parser.parse_args()

    steps = [transforms.RandomResizedCrop(arguments.size), transforms.TrivialAugmentWide(), transforms.ToTensor()]
    dataset = feedbench.open_dataset(arguments.images, transform=transforms.Compose(steps))  # or an ImageFolder
    loader = DataLoader(dataset, arguments.batch_size, shuffle=True)
    loader = feedbench.speed_up(loader)  # before prepare

    accelerator, model = Accelerator(), models.resnet18(num_classes=len(dataset.classes))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, arguments.epochs * len(loader))
    model, optimizer, loader, schedule = accelerator.prepare(model, optimizer, loader, schedule)
    for epoch in range(arguments.epochs):
        right = []
        for images, labels in loader:
            scores = model(images)
            optimizer.zero_grad()
            accelerator.backward(torch.nn.functional.cross_entropy(scores, labels))
            optimizer.step()
            schedule.step()
            right += accelerator.gather_for_metrics(scores.argmax(1) == labels).tolist()
        accelerator.print(f"epoch {epoch}: {sum(right)} of {len(right)} samples right")


if __name__ == "__main__":
    main()
