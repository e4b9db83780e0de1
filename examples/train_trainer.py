"""Hugging Face's Trainer: python examples/train_trainer.py /data/train

Trainer builds its own DataLoader, so it is given a Dataset. In its workers, the kernel runs the transform.
"""

import argparse
from typing import Any

import torch
from torchvision import transforms
from transformers import ResNetConfig, ResNetForImageClassification, Trainer, TrainingArguments

import feedbench


def collate(items: list[tuple[torch.Tensor, int]]) -> dict[str, Any]:
    images, labels = torch.utils.data.default_collate(items)
    return {"pixel_values": images, "labels": labels}


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a small ResNet with Trainer.")
    parser.add_argument("images")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--resume", action="store_true", help="from the last checkpoint in checkpoints/")
    arguments = parser.parse_args()

    steps = [transforms.RandomResizedCrop(arguments.size), transforms.RandAugment(), transforms.ToTensor()]
    dataset = feedbench.open_dataset(arguments.images, transform=transforms.Compose(steps))
    config = ResNetConfig(
        depths=[1, 1, 1, 1], hidden_sizes=[32, 64, 128, 256], id2label=dict(enumerate(dataset.classes))
    )
    settings = TrainingArguments(
        "checkpoints",
        num_train_epochs=arguments.epochs,
        per_device_train_batch_size=arguments.batch_size,
        dataloader_num_workers=arguments.workers,
    )
    trainer = Trainer(ResNetForImageClassification(config), settings, data_collator=collate, train_dataset=dataset)
    done = trainer.train(resume_from_checkpoint=arguments.resume)
    print(f"{done.global_step} steps, loss {done.training_loss:.3f}")


if __name__ == "__main__":
    main()
