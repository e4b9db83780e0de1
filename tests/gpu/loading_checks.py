"""The loaders and `watch` beside a device. A check returns what it saw, and raises if that is wrong.

Each imports what it needs itself, so that a missing library skips only the checks that use it.
"""

import os
import time
from collections import deque
from contextlib import closing
from functools import partial
from itertools import count, islice
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from torch.utils.data import DataLoader

import feedbench
from feedbench.studies.advice.device_work import DeviceWork

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _images(folder):
    """192 synthetic pictures, whose grain makes them as costly to decode as photographs."""
    from pictures import picture
    from PIL import Image

    if not (images := folder / "images").exists():
        for number in range(192):
            grain = np.random.default_rng(number).integers(-12, 13, (375, 500, 1))
            (file := images / str(number % 3) / f"{number}.jpg").parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray((picture(number, 500, 375) + grain).clip(0, 255).astype(np.uint8)).save(file, quality=90)
    return images


def _stored(folder, store):
    from conversions import convert

    made = folder / store
    return made if made.exists() else convert(_images(folder), store, "original", made, shard_samples=64)


def _rate(engine, seconds=1.5):
    from feedbench.studies.loaders.timing import arrived, endless

    with closing(endless(engine)) as batches:
        for batch in islice(batches, engine.in_flight + 2):
            arrived(batch)
        started, samples = time.perf_counter(), 0
        while time.perf_counter() - started < seconds:
            samples += arrived(next(batches))
        return samples / (time.perf_counter() - started)


def _beside_work(batches, device):
    """Copies of the images, each made behind queued work. A buffer that is reused too early changes them."""
    work, copies = DeviceWork(torch.device(device)), []
    for images, *_ in batches:
        assert images.device.type == device, f"a batch is on {images.device}"
        work.launch(0.01)
        copies.append(images.clone())
    return torch.cat(copies).cpu()


def _copied_late(batches, device):
    """As the usual loop copies them: without waiting, and behind queued work, while Python drops the batch."""
    work, copies = DeviceWork(torch.device(device)), []
    for images, labels in batches:
        assert device == "cpu" or (images.is_pinned() and labels.is_pinned()), "a batch is not pinned"
        work.launch(0.01)
        copies.append([each.to(device, non_blocking=True) for each in (images[:2], images[2:], labels)])
    return torch.cat([torch.cat(each[:2]) for each in copies]).cpu(), torch.cat([each[2] for each in copies]).cpu()


def pinned_loader(device, folder):
    export, options = _stored(folder, "hdf5_packed"), {"batch_size": 4, "workers": 2, "size": 96, "seed": 0}
    plain, labels = map(torch.cat, zip(*feedbench.open_loader(export, **options), strict=True))
    wanted = (plain / 255 - torch.tensor(MEAN)[:, None, None]) / torch.tensor(STD)[:, None, None]
    for engine in ("threads", "torch"):
        loader = feedbench.open_loader(
            export, engine=engine, device=device, dtype=torch.float16, mean=MEAN, std=STD, **options
        )
        error = (_beside_work(loader, device) - wanted).abs().max()
        assert error < 0.01, f"{engine} delivers other values on the device, by up to {error:.3f}"
        pinned = feedbench.open_loader(export, engine=engine, pin_memory=device == "cuda", **options)
        assert all(map(torch.equal, _copied_late(pinned, device), (plain, labels))), f"{engine} reuses pinned memory"
    reserved = []
    for _ in range(6):
        deque(loader, maxlen=0)
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] <= reserved[1] + 2**22, f"each epoch strands memory on the device: {reserved}"
    return f"threads and torch deliver all {len(plain)} samples unchanged to a busy device, by device= and pin_memory="


def _recipe(size, erased):
    from torchvision import transforms

    steps = [transforms.RandomResizedCrop(size), transforms.RandomHorizontalFlip()]
    steps += [transforms.TrivialAugmentWide(interpolation=transforms.InterpolationMode.BILINEAR), transforms.ToTensor()]
    return transforms.Compose([*steps, transforms.Normalize(MEAN, STD), transforms.RandomErasing(0.5, value=erased)])


def recipes(device, folder):
    from torchvision.datasets import ImageFolder

    images, errors = _images(folder), []
    for erased in (0, "random"):
        options = {"recipe": _recipe(96, erased), "batch_size": 8, "seed": 0, "cache_dir": folder}
        here = torch.cat([each for each, _ in feedbench.open_loader(images, **options)])
        errors.append(
            (_beside_work(feedbench.open_loader(images, device=device, **options), device) - here).abs().max()
        )
    assert max(errors) < 0.01, f"normalising and erasing on the device differ from the kernel's by {max(errors):.3f}"

    def sped_up(pin_memory=False, **arguments):
        torch.manual_seed(0)
        stock = DataLoader(ImageFolder(images, _recipe(96, 0)), 4, shuffle=True, pin_memory=pin_memory)
        return feedbench.speed_up(stock, cache_dir=folder, **arguments)

    plain = [torch.cat(each) for each in zip(*sped_up(), strict=True)]
    assert all(map(torch.equal, _copied_late(sped_up(device == "cuda"), device), plain)), (
        "speed_up reuses pinned memory"
    )
    assert torch.allclose(_beside_work(sped_up(device=device), device), plain[0], atol=0.01), "speed_up's values differ"
    return f"normalising and erasing on the device are within {max(errors):.1g} of the kernel's; speed_up is unchanged"


def _epochs_rate(loader, seconds=2):
    """Over whole and broken epochs, with their starts."""
    batches = (images for _ in count() for images, _ in loader)
    next(batches)
    started, samples = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        samples += len(next(batches))
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return samples / (time.perf_counter() - started)


def masks_and_boxes(device, folder):
    from PIL import Image

    files, chance = sorted(_images(folder).glob("*/*.jpg")), np.random.default_rng(0)
    masks = [folder / f"mask-{number}.png" for number in range(len(files))]
    for mask in masks:
        Image.fromarray(chance.integers(0, 2**16, (15, 20), np.uint16).repeat(25, 0).repeat(25, 1)).save(mask)
    boxes = [[[9 * box, 20, 300, 200 + box, box] for box in range(number % 4)] for number in range(len(files))]
    names, dataset, work = (
        ["mask", "boxes", "box_labels"],
        feedbench.open_files(files, masks=masks, boxes=boxes),
        DeviceWork(torch.device(device)),
    )

    def delivered(place):
        copies = []
        with closing(
            feedbench.open_loader(dataset, size=96, batch_size=16, fields=names, seed=1, device=place)
        ) as loader:
            for _, _, fields in loader:
                work.launch(0.01)
                copies.append([fields["mask"].clone(), torch.cat(fields["boxes"]), torch.cat(fields["box_labels"])])
        assert {each.device.type for own in copies for each in own} == {place}
        return [torch.cat(column).cpu() for column in zip(*copies, strict=True)]

    assert all(map(torch.equal, delivered(device), delivered("cpu"))), "they differ from those on the CPU"
    return "masks of 16 bits, boxes and their labels equal those on the CPU"


def recipe_scaling(device, folder):
    """In place, to the device. FEEDBENCH_REAL_DATA gives it real photographs."""
    from torchvision.datasets import ImageFolder

    from feedbench.measuring.hardware import usable_cores

    real, cores, own = os.environ.get("FEEDBENCH_REAL_DATA"), usable_cores(), sorted(os.sched_getaffinity(0))
    files, recipe = sorted((Path(real, "imagenet-sample") if real else _images(folder)).glob("*/*")), _recipe(224, 0)
    (images := folder / "linked/all").mkdir(parents=True)
    for number in range(1024 * cores if device == "cuda" else 256):
        (images / f"{number}.jpg").symlink_to(files[number % len(files)].absolute())
    opened = partial(
        feedbench.open_loader, images.parent, recipe=recipe, batch_size=128, cache_dir=folder, device=device
    )
    deque(opened(), maxlen=0)
    rates = {}
    for workers in sorted({*(2**power for power in range(cores.bit_length())), cores}):
        os.sched_setaffinity(0, own[:workers])
        rates[workers] = _epochs_rate(opened(workers=workers))
    stock = DataLoader(ImageFolder(images.parent, recipe), 128, True, num_workers=cores, pin_memory=device == "cuda")
    fast, theirs = _epochs_rate(feedbench.speed_up(stock, cache_dir=folder)), _epochs_rate(stock, 6 if real else 2)
    seen = ", ".join(f"{each}: {rate:,.0f} ({rate / each / rates[1]:.0%})" for each, rate in rates.items())
    assert rates[cores] >= 0.4 * cores * rates[1], f"it scales badly. Cores and samples/s: {seen}"
    return f"cores, samples/s and efficiency: {seen}; on all, speed_up {fast:,.0f} and ImageFolder {theirs:,.0f}"


def watch(device, folder):
    """The loop never waits for the device, so only the device's own clock can tell how long it was idle."""
    work, step_s, steps, seen = DeviceWork(torch.device(device)), 0.02, 80, []

    def loader(delay_s):
        for _ in range(steps):
            time.sleep(delay_s)
            yield torch.zeros(32, 1)

    for delay_s in (0.005, 0.05):
        watched, started = feedbench.watch(loader(delay_s), batch_size=32), time.perf_counter()
        for _ in watched:
            work.launch(step_s)
        work.wait()
        idle, found = 1 - steps * step_s / (time.perf_counter() - started), watched.summary()
        seen.append(f"waited {found['wait_share']:.0%} where the device was idle for {idle:.0%}")
        assert abs(found["wait_share"] - idle) < 0.12, seen[-1]
        assert abs(found["demand_samples_per_s"] * step_s / 32 - 1) < 0.2, f"the demand is wrong: {found}"
    return "; ".join(seen)


def _dali(device):
    import nvidia.dali  # noqa: F401

    return "dali_gpu" if device == "cuda" else "dali"


def dali_gpu(device, folder):
    from conversions import engine_of, verified

    name, seen = _dali(device), []
    for store in ("folder", "webdataset"):
        export = _stored(folder, store)
        for pipeline in ("train", "eval"):
            verified(engine_of(export, name, 20, size=224, pipeline=pipeline), export)
        calm = torch.cat([batch.images.cpu() for batch in engine_of(export, name, 4).epoch(0)])
        busy = _beside_work(engine_of(export, name, 4).epoch(0), device)
        assert torch.equal(calm, busy), "batches change while the device is busy"
        seen.append(f"{store} {_rate(engine_of(export, name, 64, min(8, os.cpu_count()), size=224)):,.0f} samples/s")
    images, _ = next(iter(feedbench.open_loader(export, engine=name, device=device, dtype=torch.float32)))
    assert (images.device.type, images.dtype, 0.2 < float(images.mean()) < 0.8) == (device, torch.float32, True)
    return f"{name} verified; {', '.join(seen)}"


def forecast_check(device, folder):
    from feedbench.studies.advice.consumer import consume
    from feedbench.studies.advice.ranks import Rank
    from feedbench.studies.loaders.trial import Trial

    name, export = _dali(device), _stored(folder, "folder")
    options = {"pipeline": "train", "size": 224, "interpolation": "auto", "transform": None, "seed": 0}
    trial = Trial(
        store="folder", encoding="original", engine=name, options=options, hdf5={}, data=str(export), references=[]
    )
    *_, found = consume(trial, 2, 32, Rank(0, 1, [], folder), demand=200, python_share=0.1, seconds=1)
    seen = (
        f"{name} feeds {found['utilisation']:.0%} of 200 samples/s, and holds {found['loader_gpu_bytes'] or 0:,} bytes"
    )
    assert (found["device"], 0.6 < found["utilisation"] < 1.15) == (device, True), seen
    return seen


def ffcv(device, folder):
    import ffcv  # noqa: F401
    from conversions import engine_of, verified

    export = _stored(folder, "ffcv")
    with patch.object(torch.Tensor, "pin_memory", autospec=True, side_effect=lambda tensor: tensor) as pinning:
        verified(engine_of(export, "ffcv", 16, pipeline="eval", size=224), export)
    assert not pinning.called, "FFCV pins its scratch buffers"
    return "verified, and nothing was pinned"


def threads_scaling(device, folder):
    from conversions import engine_of

    from feedbench.loading.pixels.code_path import decoder_name
    from feedbench.measuring.hardware import usable_cores

    export, cores, own, rates = _stored(folder, "hdf5_packed"), usable_cores(), sorted(os.sched_getaffinity(0)), {}
    for workers in sorted({*(2**power for power in range(cores.bit_length())), cores}):
        os.sched_setaffinity(0, own[:workers])
        rates[workers] = _rate(engine_of(export, "threads", 128, workers, size=224))
    seen = ", ".join(f"{each}: {rate:,.0f} ({rate / each / rates[1]:.0%})" for each, rate in rates.items())
    # Two cores may be the two threads of one, which together do about 1.2 times the work.
    assert rates[cores] >= 0.4 * cores * rates[1], f"it scales badly. Cores and samples/s: {seen}"
    return f"cores, samples/s and efficiency with {decoder_name()}: {seen}"
