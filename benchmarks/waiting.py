"""The wait for an answer: the demo from an empty cache, beside another checkout of feedbench on the same machine.

    git worktree add ../released a32770e
    python benchmarks/waiting.py ../released --effort quick

It takes as long as the two runs do. Without a checkout it only shows where this one's time goes.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from goals import MISSED, report

GOALS = {"quick": 0.8, "standard": 1.0}


def milliseconds_by_stage(folder: Path) -> Counter[str]:
    """From when each job took its lock to its marker. Jobs that ran side by side count once."""
    spans = sorted(
        (lock.stat().st_mtime, marker.stat().st_mtime, lock.parts[-3])
        for lock in folder.glob("results/cache/*/*/lock")
        if (marker := lock.with_name("done.json")).exists()
    )
    spent, reached = Counter[str](), 0.0
    for start, end, stage in spans:
        spent[stage] += round(1000 * max(0, end - max(start, reached)))
        reached = max(reached, end)
    return spent


def demo_seconds(checkout: Path, effort: str) -> float:
    source = checkout.absolute() / "src"
    subprocess.run([sys.executable, "-I", "-S", source / "feedbench/loading/pixels/kernel/build.py"], check=True)
    command = [sys.executable, "-m", "feedbench", "run", "--config", f"effort={effort}"]
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        done = subprocess.run(
            command, cwd=folder, env=os.environ | {"PYTHONPATH": str(source)}, capture_output=True, text=True
        )
        seconds = time.perf_counter() - started
        if done.returncode:
            sys.exit(done.stderr[-3000:])
        stages = milliseconds_by_stage(Path(folder))
    longest = ", ".join(f"{stage} {ms / 1000:.1f}" for stage, ms in stages.most_common(14))
    rest = seconds - stages.total() / 1000
    print(f"{checkout}: {seconds:.0f} s. {longest}; start-up and figures {rest:.1f}", flush=True)
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("other", type=Path, nargs="?", help="the checkout to compare with")
    parser.add_argument("--effort", choices=GOALS, default="quick")
    arguments = parser.parse_args()
    ours = demo_seconds(Path(__file__).parents[1], arguments.effort)
    if arguments.other:
        theirs = demo_seconds(arguments.other, arguments.effort)
        report(f"Time of effort={arguments.effort}, over the other's", ours / theirs, high=GOALS[arguments.effort])
    return bool(MISSED)


if __name__ == "__main__":
    sys.exit(main())
