"""Whether runs from an empty cache give one answer: python benchmarks/repeatability.py DIR [--images PATH] [--runs N]

DIR keeps each run, so a second call with more runs adds only those. Without images, it takes the demo's.
"""

import argparse
import math
import sys
from pathlib import Path
from statistics import median

from goals import MISSED, report, run_workflow

from feedbench.files import read_json

TARGET = "results/run/recommendation.json"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    given, answers = parser.parse_args(), []
    for number in range(given.runs):
        folder = given.folder.absolute() / str(number)
        if not (folder / TARGET).exists():
            took_s = run_workflow(folder, TARGET, images=given.images and str(given.images.absolute()))
            print(f"Run {number} took {took_s:.0f} s.")
        answers.append(answer := read_json(folder / TARGET)["best_converted"])
        low, high = answer["speedup_interval"]
        name = " / ".join(answer[key] for key in ("store", "encoding", "engine"))
        print(f"{name}: {answer['speedup']:.2f} times the baseline ({low:.2f} to {high:.2f})", flush=True)
    widths = [math.sqrt(high / low) - 1 for low, high in (each["speedup_interval"] for each in answers)]
    speedups = [each["speedup"] for each in answers]
    report("The widest interval's half-width", max(widths), high=0.12)
    report(
        "The farthest speed-up from their median", max(abs(each / median(speedups) - 1) for each in speedups), high=0.1
    )
    report("Different encodings and engines", len({(each["encoding"], each["engine"]) for each in answers}), high=1)
    return len(MISSED) > 0


if __name__ == "__main__":
    sys.exit(main())
