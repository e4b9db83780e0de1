"""The same settings plan the same tasks as in the release, so a user's cache stays in use."""

import json

import pytest
from released.dry_runs import HERE, configurations, dry_run

RELEASED = json.loads((HERE / "digests.json").read_text())
# A stage whose digests change on purpose gets a line here, with the reason. That also exempts what is made from it.
# For example: "pack_store": "version 2 aligns the samples in a shard",
CHANGED: dict[str, str] = {
    "list_source": "It says what it understood, and finds splits and labels that it missed.",
    "audit_shard": "Deep and planar TIFF files are decoded rightly, and half-grey JPEG files are quarantined.",
    "draw_sample": "It uses the same decoder.",
    "read_annotations": "Times in seconds are recognised.",
    "fit_training_logs": "A `model` column separates series, and the logs of `watch` are read.",
    "fit_network": "OSU rows that failed their validation are left out.",
    "screen_loader": "Candidates take turns, and are varied by factors.",
    "tune_loader": "Settings take turns.",
    "write_layout": "Each file keeps its digest, and one more task writes them all.",
    "read_layout": "Files take turns.",
    "pack_store": "The search by factors plans fewer of them.",
    "recommend_loader": "It recommends the least loss that meets the demand.",
    "check_forecast": "It times the loader beside the consumer.",
    "choose_export": "It claims a folder for its loader settings, and adds fields.json. The shards are reused.",
    "make_forecast": "It forecasts each rung, with the memory of the export's shards.",
}
# On a node with GPUs, these have the settings of a tuned loop, and notice a fall back to the CPU.
CHANGED_WITH_GPUS = {"profile_training", "profile_gradients", "measure_collectives"}


@pytest.mark.parametrize("name", configurations())
def test_the_released_tasks_are_planned(name, tmp_path):
    planned, exempt = dry_run(name, tmp_path), set(CHANGED)
    exempt |= CHANGED_WITH_GPUS if configurations()[name].get("node", {}).get("node_gpus") else set()
    # The stages come inputs first, so the first that differs is the cause.
    for stage, released in RELEASED[name].items():
        if stage in exempt or exempt.intersection(released["after"]):
            exempt.add(stage)
            continue
        keys = {task.partition("/")[2] for task in planned if task.startswith(f"{stage}/")}
        assert keys == set(released["keys"]), (
            f"{stage} would run again for users of the release. If that is meant, list it in CHANGED. "
            f"Its settings are in {tmp_path / 'results/cache' / stage}."
        )


def test_every_stage_that_is_planned_ahead_is_pinned():
    pinned = {stage for stages in RELEASED.values() for stage in stages}
    # Of the 37, only confirm_finalists and export_shard are left, which checkpoints add.
    assert len(pinned) == 35
    assert set(CHANGED) <= pinned
