"""Two forked ranks note what each framework gets from each loader: frameworks_job.py IMAGES WORK"""

import json
import os
import runpy
import sys
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import lightning
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState
from accelerate.utils import DataLoaderConfiguration
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.strategies import ModelParallelStrategy
from torch.utils.data import DataLoader, default_collate
from torchvision import datasets, transforms
from transformers import Trainer, TrainingArguments

import feedbench
from feedbench.errors import UserError

RECIPE = transforms.Compose([transforms.CenterCrop(8), transforms.ToTensor()])
LOADERS = {
    "stock": lambda images: DataLoader(datasets.ImageFolder(images, RECIPE), 4, shuffle=True),
    "speed_up": lambda images: feedbench.speed_up(LOADERS["stock"](images)),
    "open_dataset": lambda images: DataLoader(feedbench.open_dataset(images, transform=RECIPE), 4, shuffle=True),
}
QUIET = {
    "accelerator": "cpu",
    "devices": 2,
    "logger": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}


def numbers_in(images):
    return (images[:, 2].float().mean((1, 2)) * (51 if images.is_floating_point() else 0.2)).round().long()


class Noting(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.linear, self.seen = torch.nn.Linear(3, 3), []

    def forward(self, images, labels):
        self.seen.append(numbers_in(images).tolist())
        scores = self.linear(images.float().mean((2, 3)))
        return {"loss": torch.nn.functional.cross_entropy(scores, labels), "scores": scores}

    def training_step(self, batch):
        return self(*batch)["loss"]

    def configure_model(self):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def with_accelerate(loader, work, resume):
    config = DataLoaderConfiguration(use_seedable_sampler=True)
    accelerator, model, notes = (
        Accelerator(cpu=True, gradient_accumulation_steps=3, dataloader_config=config),
        Noting(),
        [],
    )
    optimizer = model.configure_optimizers()
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(loader))
    model, optimizer, loader, schedule = accelerator.prepare(model, optimizer, loader, schedule)
    if resume:
        accelerator.load_state(work / "accelerate")
    for epoch in range(resume, 2):
        loader.set_epoch(epoch)
        for step, (images, labels) in enumerate(
            accelerator.skip_first_batches(loader, 1) if resume else loader, resume
        ):
            with accelerator.accumulate(model):
                accelerator.backward(model(images, labels)["loss"])
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
            gathered = accelerator.gather_for_metrics(numbers_in(images)).tolist()
            notes.append([epoch, gathered, schedule.get_last_lr()[0], accelerator.sync_gradients])
            if (epoch, step, resume) == (1, 0, False):
                accelerator.save_state(work / "accelerate")
    return notes


def with_trainer(loader, work, resume):
    class Given(Trainer):
        def get_train_dataloader(self):
            return self.accelerator.prepare(loader)

    def collate(items):
        return dict(zip(("images", "labels"), default_collate(items), strict=True))

    loader.collate_fn, model = collate, Noting()
    options = {"per_device_train_batch_size": 4, "per_device_eval_batch_size": 4, "save_steps": 5, "logging_steps": 1}
    options |= {"use_cpu": True, "ddp_backend": "gloo", "disable_tqdm": True, "num_train_epochs": 2}
    trainer = (Given if loader.worker_init_fn or work.name == "stock given" else Trainer)(
        model, TrainingArguments(work / "trainer", **options), data_collator=collate, train_dataset=loader.dataset
    )
    trainer.train(resume_from_checkpoint=resume and str(work / "trainer/checkpoint-5"))
    rates = [row["learning_rate"] for row in trainer.state.log_history if "learning_rate" in row]
    return [list(model.seen), rates, trainer.predict(loader.dataset).label_ids.tolist()]


def with_lightning(loader, work, resume):
    saving, model = ModelCheckpoint(work, "lightning{epoch}", save_top_k=-1, auto_insert_metric_name=False), Noting()
    trainer = lightning.Trainer(
        max_epochs=2, callbacks=[] if resume else [saving], enable_checkpointing=not resume, **QUIET
    )
    trainer.fit(model, loader, ckpt_path=work / "lightning0.ckpt" if resume else None)
    return model.seen


def with_tensor_parallel(images):
    strategy, model = ModelParallelStrategy(data_parallel_size=1, tensor_parallel_size=2), Noting()
    trainer = lightning.Trainer(max_epochs=1, strategy=strategy, enable_checkpointing=False, **QUIET)
    trainer.fit(model, feedbench.open_loader(images, size=8, batch_size=4))
    return model.seen


def example(name, *arguments):
    sys.argv = [name, *map(str, arguments), "--size", "32", "--batch-size", "8"]
    with redirect_stdout(printed := StringIO()):
        runpy.run_path(str(Path(__file__).parents[2] / f"examples/{name}.py"), run_name="__main__")
    return printed.getvalue()


def main(rank, images, work):
    os.chdir(work)
    places = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "ACCELERATE_USE_CPU": "true"}
    os.environ.update(
        {name: str(value) for name, value in places.items()}, MASTER_ADDR="127.0.0.1", MASTER_PORT="29500"
    )
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{work}/store", rank=rank, world_size=2)
    found = {"tensor parallel": with_tensor_parallel(images)}
    for run in (with_lightning, with_accelerate, with_trainer):
        for name, make in (LOADERS | ({"stock given": LOADERS["stock"]} if run is with_trainer else {})).items():
            for resume in (False, True):
                torch.manual_seed(0)
                found[f"{run.__name__} {name}{' resumed' * resume}"] = run(make(images), work / name, resume)
                torch.distributed.barrier()
                GradientState._reset_state()
    try:
        next(iter(feedbench.open_loader(images)))
    except UserError as error:
        found["open_loader"] = str(error)
    found["by rank"] = len(list(feedbench.open_loader(images, size=8, batch_size=4, rank=rank, world_size=2)))
    AcceleratorState._reset_state()
    found["train_accelerate"] = example("train_accelerate", images)
    found["train_trainer"] = example("train_trainer", images, "--workers", 0)
    (work / f"{rank}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    torch.multiprocessing.start_processes(main, tuple(map(Path, sys.argv[1:])), 2, start_method="fork")
