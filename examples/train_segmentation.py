"""Trains torchvision's LR-ASPP on pictures and their masks: python examples/train_segmentation.py PATH --classes 21"""

import argparse

import torch
from torchvision.models.segmentation import lraspp_mobilenet_v3_large

import feedbench


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a segmentation network from an export or a folder.")
    parser.add_argument("path")
    parser.add_argument("--masks", help="where the masks lie, if the path is a folder of pictures")
    parser.add_argument("--classes", type=int, required=True)
    parser.add_argument("--size", type=int, default=480)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=16)
    arguments = parser.parse_args()

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    loader = feedbench.open_loader(
        arguments.path,
        source=arguments.masks and {"masks": arguments.masks},
        recipe="segmentation",
        size=arguments.size,
        fields=["mask"],
        batch_size=arguments.batch_size,
        drop_last=True,
        device=device,
        mean=(0.485, 0.456, 0.406),
        std=(0.229, 0.224, 0.225),
    )
    model = lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=arguments.classes).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for epoch in range(arguments.epochs):
        total = torch.zeros((), device=device)
        for images, _, fields in loader:
            # The recipe pads masks with 255.
            loss = torch.nn.functional.cross_entropy(model(images)["out"], fields["mask"], ignore_index=255)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach()
        print(f"epoch {epoch}: {len(loader)} batches, loss {total.item() / len(loader):.3f}")


if __name__ == "__main__":
    main()
