"""Wrote digests.json. README.md says how it was run, and why it is not run again."""

import json
import tempfile
from graphlib import TopologicalSorter
from pathlib import Path

from dry_runs import HERE, configurations, dry_run


def by_stage(tasks):
    """Each stage's keys and the stages that its digests cover, inputs first."""
    keys, after = {}, {}
    for task, description in tasks.items():
        stage, key = task.split("/")
        covered = json.dumps([description["settings"], description["needs"]])
        keys.setdefault(stage, []).append(key)
        after.setdefault(stage, set()).update(other.split("/")[0] for other in tasks if other.split("/")[1] in covered)
    after = {stage: sorted(inputs) for stage, inputs in after.items()}
    return {stage: {"after": after[stage], "keys": keys[stage]} for stage in TopologicalSorter(after).static_order()}


if __name__ == "__main__":
    blocks = []
    for name in configurations():
        with tempfile.TemporaryDirectory() as folder:
            stages = by_stage(dry_run(name, Path(folder)))
        lines = ",\n".join(f'  "{stage}": {json.dumps(entry)}' for stage, entry in stages.items())
        blocks.append(f' "{name}": {{\n{lines}\n }}')
    (HERE / "digests.json").write_text("{\n" + ",\n".join(blocks) + "\n}\n")
