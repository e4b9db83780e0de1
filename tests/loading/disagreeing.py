"""Two forked ranks open an export in ways that do not agree: disagreeing.py STREAM FOLDER"""

import json
import sys
from itertools import islice
from pathlib import Path

import torch

import feedbench
from feedbench.errors import UserError


def outcome(run):
    try:
        return [index for *_, fields in run() for index in fields["index"][~fields["padding"]].tolist()]
    except UserError as error:
        return str(error)


def main(rank, export, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    options = {"size": 8, "batch_size": 3, "workers": 0, "fields": ["index", "padding"]}

    def unequal_workers():
        first = feedbench.open_loader(export, **options | {"workers": 2 * rank})
        yield from islice(first, 3)
        states = [first.state_dict()]
        torch.distributed.broadcast_object_list(states)
        second = feedbench.open_loader(export, **options | {"workers": 2 - 2 * rank})
        second.load_state_dict(states[0])
        yield from second

    def looked_at_alone(batches):
        loader = feedbench.open_loader(export, seed=1, **options)
        list(islice(loader, batches * rank))
        return loader

    def fits_one_cache():
        size = sum(file.stat().st_size for file in Path(export).glob("*.tar")) * (2, 0.8)[rank]
        cache = {"cache_dir": folder / f"cache{rank}", "cache_size": int(size)}
        return feedbench.open_loader(f"file://{Path(export).absolute()}", **options | cache)

    found = {
        "caches": outcome(fits_one_cache),
        "seeds": outcome(lambda: feedbench.open_loader(export, seed=rank, **options)),
        "workers": outcome(unequal_workers),
        "look": outcome(lambda: looked_at_alone(1)),
        "long look": outcome(lambda: looked_at_alone(2)),
    }
    (folder / f"{rank}.json").write_text(json.dumps(found))
    torch.distributed.barrier()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(main, (sys.argv[1], Path(sys.argv[2])), 2, start_method="fork")
