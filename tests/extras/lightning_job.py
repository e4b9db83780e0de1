"""Trains with Lightning and notes each batch: lightning_job.py EXPORT FOLDER DEVICES [CHECKPOINT...]

After an unbroken run, it resumes from each checkpoint in turn.
"""

import json
import sys
import zlib
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import feedbench


class Noting(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.batches = torch.nn.Parameter(torch.ones(())), []

    def training_step(self, batch):
        images, _, fields = batch
        pixels = zlib.crc32(images.contiguous().numpy())
        self.batches.append([self.current_epoch, fields["index"][~fields["padding"]].tolist(), pixels])
        return self.weight**2

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def fit(export, folder, devices, checkpoint):
    every = {"dirpath": folder, "save_top_k": -1, "auto_insert_metric_name": False}
    saving = [
        ModelCheckpoint(filename="step{step}", every_n_train_steps=1, **every),
        ModelCheckpoint(filename="epoch{epoch}", **every),
    ]
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=devices,
        max_epochs=3,
        callbacks=[] if checkpoint else saving,
        enable_checkpointing=not checkpoint,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    model, loader = Noting(), feedbench.open_loader(export, size=8, batch_size=6, fields=["index", "padding"])
    trainer.fit(model, loader, ckpt_path=checkpoint and folder / f"{checkpoint}.ckpt")
    (folder / f"{checkpoint or 'unbroken'}-{trainer.global_rank}.json").write_text(json.dumps(model.batches))


if __name__ == "__main__":
    for each in (None, *sys.argv[4:]):
        fit(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), each)
