"""Trains from a watched DataLoader with each framework on two ranks, and notes the samples: watched_job.py FOLDER"""

import json
import os
import sys
from pathlib import Path

import torch
from torch.utils.data import DataLoader

import feedbench

COUNT, EPOCHS = 48, 2
FOLDER = Path(sys.argv[1])


class Noting(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

    def forward(self, index):
        self.seen += index.tolist()
        return {"loss": self.weight**2}


def plain_loader():
    return DataLoader([{"index": index} for index in range(COUNT)], batch_size=4, shuffle=True)


def with_accelerate(log):
    loader, model = feedbench.watch(plain_loader(), log), Noting()
    from accelerate import Accelerator  # Only after the loader was watched.

    loader = Accelerator(cpu=True).prepare(loader)
    for _ in range(EPOCHS):
        for batch in loader:
            model(**batch)
    return model.seen


def with_trainer(log, prepared):
    from transformers import Trainer, TrainingArguments

    class Watching(Trainer):
        def get_train_dataloader(self):
            if prepared:
                return feedbench.watch(super().get_train_dataloader(), log)
            return self.accelerator.prepare(feedbench.watch(plain_loader(), log))

    quietly = {"save_strategy": "no", "report_to": "none", "disable_tqdm": True}
    arguments = TrainingArguments(
        FOLDER / "out", use_cpu=True, num_train_epochs=EPOCHS, per_device_train_batch_size=4, **quietly
    )
    model = Noting()
    Watching(model, arguments, train_dataset=plain_loader().dataset).train()
    return model.seen


def with_lightning(log, in_hook):
    import lightning

    class Module(Noting, lightning.LightningModule):
        def training_step(self, batch):
            return self(**batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

        def train_dataloader(self):
            return feedbench.watch(plain_loader(), log)

    quietly = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    model, trainer = Module(), lightning.Trainer(accelerator="cpu", devices=2, max_epochs=EPOCHS, **quietly)
    trainer.fit(model, None if in_hook else model.train_dataloader())
    return model.seen


WAYS = {
    "accelerate": with_accelerate,
    "trainer": lambda log: with_trainer(log, prepared=True),
    "trainer_own_loader": lambda log: with_trainer(log, prepared=False),
    "lightning": lambda log: with_lightning(log, in_hook=False),
    "lightning_hook": lambda log: with_lightning(log, in_hook=True),
}

if __name__ == "__main__":
    rank = str(int(os.fork() == 0))
    os.environ.update(RANK=rank, LOCAL_RANK=rank, WORLD_SIZE="2", LOCAL_WORLD_SIZE="2", OMP_NUM_THREADS="1")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500", HF_HUB_OFFLINE="1")
    for name, way in WAYS.items():
        (FOLDER / f"{name}-{rank}.json").write_text(json.dumps(way(FOLDER / f"{name}.log")))
    torch.distributed.barrier()
    if rank == "0":
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
