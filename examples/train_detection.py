"""Trains torchvision's Faster R-CNN on pictures and their boxes: python examples/train_detection.py PATH"""

import argparse

import torch
from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_fpn

import feedbench


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a detector from an export or a folder.")
    parser.add_argument("path")
    parser.add_argument("--boxes", help="where the boxes lie, if the path is a folder of pictures")
    parser.add_argument("--size", type=int, default=640)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=8)
    arguments = parser.parse_args()

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    loader = feedbench.open_loader(
        arguments.path,
        source=arguments.boxes and {"boxes": arguments.boxes},
        recipe="scale_jitter",
        size=arguments.size,
        fields=["boxes", "box_labels"],
        batch_size=arguments.batch_size,
        drop_last=True,
        device=device,
        dtype=torch.float32,  # The model normalises by itself.
    )
    # torchvision keeps the label 0 for the background, so ours move up by one.
    classes, sizes = 1 + len(loader.box_classes), {"min_size": arguments.size, "max_size": arguments.size}
    model = fasterrcnn_mobilenet_v3_large_fpn(weights_backbone=None, num_classes=classes, **sizes).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-4)
    for epoch in range(arguments.epochs):
        total = torch.zeros((), device=device)
        for images, _, fields in loader:
            pairs = zip(fields["boxes"], fields["box_labels"], strict=True)
            losses = model(list(images), [{"boxes": boxes, "labels": labels + 1} for boxes, labels in pairs])
            loss = torch.stack(list(losses.values())).sum()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach()
        print(f"epoch {epoch}: {len(loader)} batches, loss {total.item() / len(loader):.3f}")


if __name__ == "__main__":
    main()
