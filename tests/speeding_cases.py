"""Stock DataLoaders over many Datasets and samplers. Two ranks compare them in: speeding_cases.py FOLDER WORK"""

import json
import sys
from itertools import product
from pathlib import Path

import torch
from torch.utils import data
from torchvision import datasets, transforms

import feedbench


def plain(size=12):
    return transforms.Compose([transforms.Resize((size, size)), transforms.ToTensor(), transforms.Normalize(0.5, 0.25)])


def of_files(folder):
    return feedbench.open_files(*zip(*datasets.ImageFolder(folder).samples, strict=True), transform=plain())


def mixing(items):
    images, labels = data.default_collate(items)
    return {"mixed": (images + images.flip(0)) / 2, "labels": torch.stack([labels, labels.flip(0)])}


class Repeated(data.DistributedSampler):
    """As DeiT's repeated augmentation."""

    def __iter__(self):
        order = torch.randperm(len(self.dataset), generator=torch.Generator().manual_seed(self.epoch))
        return iter(order.repeat_interleave(3)[self.rank :: self.num_replicas][: len(self)].tolist())


DATASETS = {
    "ImageFolder": lambda folder: datasets.ImageFolder(folder, plain()),
    "target_transform": lambda folder: datasets.ImageFolder(folder, plain(), lambda label: torch.eye(3)[label]),
    "open_dataset": lambda folder: feedbench.open_dataset(folder, transform=plain(), classes=["cat", "ant"]),
    "open_files": of_files,
    "Subset": lambda folder: data.Subset(datasets.ImageFolder(folder, plain()), [29, 3, 3, -2, *range(10, 20)]),
    "random_split": lambda folder: data.random_split(of_files(folder), [0.7, 0.3], torch.Generator().manual_seed(0))[0],
    "ConcatDataset": lambda folder: DATASETS["Subset"](folder) + DATASETS["open_dataset"](folder),
    "two transforms": lambda folder: (
        of_files(folder)
        + datasets.ImageFolder(folder, transforms.Compose([transforms.CenterCrop(12), transforms.ToTensor()]))
    ),
}
ORDERS = {
    "in order": lambda dataset: {"batch_size": 4},
    "shuffled": lambda dataset: {"batch_size": 4, "shuffle": True, "drop_last": True},
    "generator": lambda dataset: {"batch_size": 4, "shuffle": True, "generator": torch.Generator().manual_seed(5)},
    "weighted": lambda dataset: {"batch_size": 4, "sampler": data.WeightedRandomSampler(range(len(dataset)), 18)},
    "batch_sampler": lambda dataset: {"batch_sampler": [[0], [5, 5, 2], [9, 1]]},
}
RANK_ORDERS = {
    "distributed": lambda dataset: {"batch_size": 4, "sampler": data.DistributedSampler(dataset)},
    "repeated": lambda dataset: {"batch_size": 4, "sampler": Repeated(dataset)},
}


def epochs_of(loader):
    torch.manual_seed(1)
    found = []
    for epoch in range(2):
        getattr(loader.sampler, "set_epoch", int)(epoch)
        found += loader
    return found


def assert_same(make, **arguments):
    """Pixels may differ by one level in 255, which is 0.016 after normalising."""
    stock, original = make(), make()
    fast = feedbench.speed_up(original, **arguments)
    assert [getattr(fast, name) is getattr(original, name) for name in ("dataset", "sampler", "batch_sampler")] == [
        True
    ] * 3
    assert (len(fast), fast.batch_size, fast.drop_last) == (len(stock), stock.batch_size, stock.drop_last)
    ours, theirs = epochs_of(fast), epochs_of(stock)
    assert list(map(type, ours)) == list(map(type, theirs))
    torch.testing.assert_close(ours, theirs, atol=0.017, rtol=0, check_stride=True)
    return fast


def main(rank, folder, work):
    torch.distributed.init_process_group("gloo", f"file://{work}/store", rank=rank, world_size=2)
    for dataset, order in product(DATASETS.values(), RANK_ORDERS.values()):
        assert_same(lambda dataset=dataset, order=order: data.DataLoader(own := dataset(folder), **order(own)))
    torch.manual_seed(0)
    cropped = datasets.ImageFolder(
        folder, transforms.Compose([transforms.RandomResizedCrop(8), transforms.PILToTensor()])
    )
    ((images, _),) = feedbench.speed_up(data.DataLoader(cropped, batch_sampler=[[7] * 3]))
    (work / f"{rank}.json").write_text(json.dumps([image.flatten().tolist() for image in images]))
    torch.distributed.barrier()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(main, tuple(map(Path, sys.argv[1:])), 2, start_method="fork")
