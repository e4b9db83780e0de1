"""The one rule for a measurement that was planned for a GPU and ran on the CPU."""

from feedbench.notes import Notes


def note_fallback(notes: Notes, what: str, *, planned_gpu: bool, used_gpu: bool) -> None:
    """Such a result serves this run, and the next run measures again.

    No digest could stand in for this: a CUDA build of torch may have the version of the CPU build that it replaces,
    and the cure may be a driver.
    """
    if planned_gpu and not used_gpu:
        notes.warn(
            f"This machine has a GPU that torch cannot use, so {what} ran on the CPU, and each run measures that "
            "again. Install torch with CUDA, or set training.device to cpu."
        )
        notes.failed = True
