"""Whether the gain that feedbench promises for an albumentations pipeline is the gain that `watch` then sees.

python benchmarks/own_pipeline.py IMAGES FOLDER

It follows the example in docs/reference/watch.md.
FOLDER keeps the workflow's results, so a second run only trains again.
"""

import argparse
import os
import statistics
import subprocess
import sys
from pathlib import Path

from goals import MISSED, report, run_workflow

from feedbench.files import read_json
from feedbench.loading.watching.log import read_watch_log

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "own_pipeline"
# Faster than any loader here, so that the loader sets the pace before and after.
GPU_SAMPLES_PER_S = 10_000
# Small, so that an epoch of a few hundred pictures has enough batches to watch.
BATCH_SIZE = 16


def watched_rate(script: str, setting: dict[str, int], log: Path, epochs: int) -> float:
    options = {"workers": setting["workers"], "batch-size": setting["batch_size"], "epochs": epochs, "log": log}
    flags = [f"--{name}={value}" for name, value in (options | {"simulate": GPU_SAMPLES_PER_S}).items()]
    subprocess.run([sys.executable, str(EXAMPLE / script), *flags], check=True, stderr=subprocess.PIPE)
    return read_watch_log(log).samples_per_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    folder, results = given.folder.resolve(), given.folder.resolve() / "results" / "run"
    os.environ.update(IMAGES=str(given.images.resolve()), EXPORT=str(results / "export"), NO_ALBUMENTATIONS_UPDATE="1")

    if not (folder / "steps.json").exists():
        watched_rate("before.py", {"workers": 2, "batch_size": BATCH_SIZE}, folder / "steps.json", 1)
    loaders = {
        "baseline": f"{EXAMPLE / 'before.py'}:make_loader",
        "stores": ["hdf5_packed"],
        "batch_sizes": [BATCH_SIZE],
    }
    loaders["encodings"] = ["original", "raw-256"]
    training = {"logs": [str(folder / "steps.json")]}
    targets = ("export", "results/run/recommendation.json")
    run_workflow(folder, *targets, images=os.environ["IMAGES"], loaders=loaders, training=training)
    advice = read_json(results / "recommendation.json")
    print(*advice["sentences"], sep="\n")

    gains = []
    for _ in range(given.rounds):
        before = watched_rate("before.py", advice["baseline"], folder / "before.json", 6)
        after = watched_rate("after.py", advice, folder / "after.json", 14)
        gains.append(after / before)
        print(f"before {before:,.0f} samples/s, after {after:,.0f}: {gains[-1]:.2f} times")
    bare = advice["bare_samples_per_s"] / advice["baseline"]["samples_per_s"]
    print(f"Promised: {advice['speedup']:.2f} times. Without the augmentation it would have been {bare:.2f}.")
    report("Gain seen over gain promised", statistics.median(gains) / advice["speedup"], 0.85, 1.15)
    sys.exit(bool(MISSED))


if __name__ == "__main__":
    main()
