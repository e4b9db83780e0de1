"""The loaders and `watch` beside a device. A check returns what it saw, and raises if that is wrong.

Each imports what it needs itself, so that a missing library skips only the checks that use it.
"""

import os
import time
from contextlib import closing
from itertools import islice
from unittest.mock import patch

import numpy as np
import torch

import feedbench
from feedbench.studies.advice.device_work import DeviceWork

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _stored(folder, store):
    """192 synthetic pictures, whose grain makes them as costly to decode as photographs."""
    from conversions import convert
    from pictures import picture
    from PIL import Image

    if not (images := folder / "images").exists():
        for number in range(192):
            grain = np.random.default_rng(number).integers(-12, 13, (375, 500, 1))
            (file := images / str(number % 3) / f"{number}.jpg").parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray((picture(number, 500, 375) + grain).clip(0, 255).astype(np.uint8)).save(file, quality=90)
    made = folder / store
    return made if made.exists() else convert(images, store, "original", made, shard_samples=64)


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


def pinned_loader(device, folder):
    export, options = _stored(folder, "hdf5_packed"), {"batch_size": 4, "workers": 2, "size": 96}
    plain = torch.cat([images for images, _ in feedbench.open_loader(export, **options)])
    wanted = (plain / 255 - torch.tensor(MEAN)[:, None, None]) / torch.tensor(STD)[:, None, None]
    for engine in ("threads", "torch"):
        loader = feedbench.open_loader(
            export, engine=engine, device=device, dtype=torch.float16, mean=MEAN, std=STD, **options
        )
        error = (_beside_work(loader, device) - wanted).abs().max()
        assert error < 0.01, f"{engine} delivers other values on the device, by up to {error:.3f}"
        if device == "cuda":
            images, _ = next(iter(feedbench.open_loader(export, engine=engine, pin_memory=True, **options)))
            assert images.is_pinned(), f"{engine} does not pin its batches"
    return f"threads and torch deliver all {len(plain)} samples unchanged to a busy device"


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
    for count in sorted({*(2**power for power in range(cores.bit_length())), cores}):
        os.sched_setaffinity(0, own[:count])
        rates[count] = _rate(engine_of(export, "threads", 128, count, size=224))
    seen = ", ".join(f"{count}: {rate:,.0f} ({rate / count / rates[1]:.0%})" for count, rate in rates.items())
    # Two cores may be the two threads of one, which together do about 1.2 times the work.
    assert rates[cores] >= 0.4 * cores * rates[1], f"it scales badly. Cores and samples/s: {seen}"
    return f"cores, samples/s and efficiency with {decoder_name()}: {seen}"
