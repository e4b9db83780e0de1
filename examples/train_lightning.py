"""Trains with Lightning on any number of devices, and resumes from a checkpoint at the very next batch.

python examples/train_lightning.py results/demo/export --devices 2
python examples/train_lightning.py results/demo/export --devices 2 --epochs 2 --resume checkpoints/last.ckpt
"""

import argparse

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from train import small_network

import feedbench


class Classifier(lightning.LightningModule):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.network = small_network(classes)

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        images, labels = batch
        # Lightning moves the batch. As bytes it crosses to the device at a quarter of its size as floats.
        return nn.functional.cross_entropy(self.network(images / 127.5 - 1), labels, ignore_index=-1)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=3e-3)


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains with Lightning from an export.")
    parser.add_argument("export")
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--save-every", type=int, default=10, help="steps")
    parser.add_argument("--resume", help="a checkpoint")
    arguments = parser.parse_args()

    # There is no process group yet. The loader takes its rank when Lightning starts to iterate.
    loader = feedbench.open_loader(arguments.export, batch_size=arguments.batch_size)
    # Lightning puts the loader's state into each checkpoint.
    saving = ModelCheckpoint("checkpoints", every_n_train_steps=arguments.save_every, save_last=True)
    trainer = lightning.Trainer(devices=arguments.devices, max_epochs=arguments.epochs, callbacks=saving, logger=False)
    trainer.fit(Classifier(len(loader.classes)), loader, ckpt_path=arguments.resume)
    trainer.print(f"{trainer.global_step} steps, {len(loader)} in each epoch")


if __name__ == "__main__":
    main()
