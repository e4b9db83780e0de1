"""Moves masks and boxes by the rows that make their pictures' views."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch

from feedbench.errors import one_line
from feedbench.loading.engines.filling import Plan
from feedbench.loading.pixels.boxes import move_boxes
from feedbench.loading.pixels.kernel import binding
from feedbench.loading.pixels.kernel.jobs import make_job
from feedbench.loading.pixels.libraries import run_row
from feedbench.loading.pixels.masks import decode_mask
from feedbench.loading.pixels.operations import mask_output
from feedbench.loading.pixels.render import raw_format
from feedbench.loading.pixels.spans import spans_of
from feedbench.loading.recipes.recipe import Recipe
from feedbench.loading.recipes.with_targets import refuse_blind_steps
from feedbench.loading.samples.protocol import Samples
from feedbench.loading.samples.targets import BOX_LABELS, BOXES, MASK

# Masks from files are held decoded, so only a few at a time.
_HELD_AT_ONCE = 16

TakeMemory = Callable[[tuple[int, ...], torch.dtype], torch.Tensor]


class Ragged(NamedTuple):
    """A batch's boxes or their labels, end to end. So they reach another process or a GPU in one copy."""

    values: Any
    counts: list[int]


def _as_array(masks: torch.Tensor) -> np.ndarray:
    return masks.numpy().view(np.uint16) if masks.dtype == torch.int16 else masks.numpy()


class Mover:
    def __init__(self, samples: Samples, recipes: Sequence[Recipe], names: Sequence[str], narrow: bool = False) -> None:
        """`narrow` masks are 16 bits in an int16, for their way to a device. Others are int64."""
        self._samples, self._recipes, self.has_masks = samples, recipes, MASK in names
        refuse_blind_steps(recipes if names else ())
        self._has_boxes = BOXES in names or BOX_LABELS in names
        self._dtype = torch.int16 if narrow and not any(recipe.python for recipe in recipes) else torch.int64

    def started(self, plan: Plan, take: TakeMemory | None = None) -> Plan:
        """The plan with its boxes moved, and with memory for its masks, which `fill` then fills."""
        if not self.has_masks and not self._has_boxes:
            return plan
        moved = tuple([dict[str, Any]() for _ in range(len(plan))] for _ in plan.rows)
        boxes, batches = self._samples.boxes(plan.positions, plan.pictures) if self._has_boxes else None, []
        for own, rows, sides in zip(moved, plan.rows, plan.sides, strict=True):
            if boxes:
                corners, kept = move_boxes(rows, boxes.corners, owners := boxes.owners)
                counts = np.bincount(owners[kept], minlength=len(plan)).tolist()
                columns = {BOXES: corners[kept].astype(np.float32), BOX_LABELS: boxes.labels[kept].astype(np.int64)}
                for name, values in columns.items():
                    for sample, part in zip(own, torch.from_numpy(values).split(counts), strict=True):
                        sample[name] = part
            if self.has_masks:
                shapes, batch = sides[:, ::-1].tolist(), None
                if (sides == sides[0]).all():
                    shape = (len(plan), *shapes[0])
                    batch = take(shape, self._dtype) if take else torch.empty(shape, dtype=self._dtype)
                masks = [torch.empty(shape, dtype=self._dtype) for shape in shapes] if batch is None else batch.unbind()
                for sample, mask in zip(own, masks, strict=True):
                    sample[MASK] = mask
                batches.append(batch)
        return replace(plan, moved=moved, masks=tuple(batches))

    def fill(self, plan: Plan) -> None:
        if not self.has_masks:
            return
        waiting = self._samples.masks(plan.positions, plan.pictures)
        step = 1 if any(batch is None for batch in plan.masks) else _HELD_AT_ONCE
        for start in range(0, len(plan), step):
            self._fill(plan[start : start + step], list(islice(waiting, step)))

    def _fill(self, plan: Plan, masks: list[np.ndarray]) -> None:
        batches = zip(plan.masks, plan.moved, strict=True)
        arrays = [_as_array(own[0][MASK][None] if batch is None else batch) for batch, own in batches]
        outputs = [mask_output(array.shape[1:], array.dtype) for array in arrays]
        if kernel := binding.load_kernel():
            described = plan.pictures.rows.copy()
            described[:, 0] = [binding.MASK if mask.ndim == 1 else raw_format(mask, mask=True) for mask in masks]
            described[:, 3] = 1
            kernel.run_job(job := make_job(spans_of(masks), described, plan.rows, outputs, arrays))
            if job.message:
                raise self._samples.unreadable(int(plan.positions[job.failed]), job.message.decode())
            return
        for number, mask in enumerate(masks):
            try:
                values = decode_mask(mask) if mask.ndim == 1 else mask
                for rows, output, array in zip(plan.rows, outputs, arrays, strict=True):
                    run_row(values, rows[number], output, array[number])
            except ValueError as error:
                raise self._samples.unreadable(int(plan.positions[number]), one_line(error)) from error

    def collated(self, plan: Plan) -> tuple[dict[str, Any], ...]:
        """For each view, the batch's masks and `Ragged` boxes, once any Python steps have run."""
        return tuple(dict(self._collated(view, plan)) for view in range(len(plan.moved)))

    def _collated(self, view: int, plan: Plan) -> Iterator[tuple[str, Any]]:
        for name in plan.moved[view][0]:
            each = [sample[name] for sample in plan.moved[view]]
            if name != MASK:
                yield name, Ragged(torch.cat(each).numpy(), list(map(len, each)))
            else:
                yield name, torch.stack(each) if self._recipes[view].python else plan.masks[view]
