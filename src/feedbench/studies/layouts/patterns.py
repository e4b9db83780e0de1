"""The ways of reading a file. Each is the loop that a user would write, and hands what it reads to `take`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from feedbench.studies.layouts.choices import INPUT, NODE_NAMES, OUTPUT
from feedbench.studies.layouts.contents import Contents
from feedbench.studies.layouts.libraries import Library, Node

# Takes a sample's number, its array and its label; or, for a block of rows, those from this number on.
Take = Callable[[int, Any, Any], None]
BUFFER_BYTES = 2**20


@dataclass(frozen=True)
class Reading:
    """A pattern that is ready to run on an open file."""

    run: Callable[[Take], None]
    blocks: bool = False
    stride: int = 1
    """The samples that are decoded together. To stop in between would count their cost and not all of them."""
    lead_in: bool = False
    """The first sample counts as opening. It may wait for a wide group to be listed, far past the time limit."""


def block_rows(contents: Contents) -> int:
    """Whole chunks, of about BUFFER_BYTES."""
    return max(1, BUFFER_BYTES // (contents.sample_bytes * contents.rows_per_chunk)) * contents.rows_per_chunk


def _single_array(library: Library, file: Node, contents: Contents, pattern: str, order: Sequence[int]) -> Reading:
    def by_path(take: Take) -> None:
        for row in order:
            take(row, library.at(file, INPUT)[row], library.at(file, OUTPUT)[row])

    if pattern == "random_path":
        return Reading(by_path)
    inputs, outputs = library.at(file, INPUT), library.at(file, OUTPUT)
    step = len(order) if pattern == "whole" else block_rows(contents)

    def by_row(take: Take) -> None:
        for row in order:
            take(row, inputs[row], outputs[row])

    def by_block(take: Take) -> None:
        for row in range(0, len(order), step):
            take(row, inputs[row : row + step], outputs[row : row + step])

    def iterate(take: Take) -> None:
        for row, array, label in zip(order, library.rows(inputs), library.rows(outputs), strict=True):
            take(row, array, label)

    if pattern in ("whole", "buffered"):
        return Reading(by_block, blocks=True)
    if pattern == "iterate":
        return Reading(iterate, stride=max(contents.rows_per_chunk, library.rows_per_buffer(inputs)))
    return Reading(by_row, stride=contents.rows_per_chunk if pattern == "sequential" else 1)


def _per_sample(library: Library, file: Node, contents: Contents, pattern: str, order: Sequence[int]) -> Reading:
    inputs, outputs = library.at(file, INPUT), library.at(file, OUTPUT)
    array_name, label_name = NODE_NAMES[contents.layout]
    read, first = library.read, contents.first

    def number_of(array: Node) -> int:
        return int(library.path_of(array).rsplit("_", 2)[1])

    def leaves(group: Node) -> Iterable[Node]:
        children = library.children(group)
        if contents.layout == "node_per_sample":
            return children
        return (next(library.children(child)) for child in children)

    def by_name(take: Take) -> None:
        for row in order:
            array = library.below(inputs, array_name.format(first + row))
            take(row, read(array), read(library.below(outputs, label_name.format(first + row))))

    def by_path(take: Take) -> None:
        array_path, label_path = f"{INPUT}/{array_name}", f"{OUTPUT}/{label_name}"
        for row in order:
            array = library.at(file, array_path.format(first + row))
            take(row, read(array), read(library.at(file, label_path.format(first + row))))

    def iterate(take: Take) -> None:
        for array, label in zip(leaves(inputs), leaves(outputs), strict=True):
            take(number_of(array) - first, read(array), read(label))

    def walk(take: Take) -> None:
        def visit(array: Node) -> None:
            number = number_of(array)
            take(number - first, read(array), read(library.below(outputs, label_name.format(number))))

        library.walk(inputs, visit)

    run = {"iterate": iterate, "walk": walk, "random_path": by_path}.get(pattern, by_name)
    return Reading(run, lead_in=len(order) > 1)


def prepare(library: Library, file: Node, contents: Contents, pattern: str, order: Sequence[int]) -> Reading:
    """Opens what the pattern keeps open. `order` holds the rows to read: ascending, except for a random pattern."""
    layout = _single_array if contents.layout == "single_array" else _per_sample
    return layout(library, file, contents, pattern, order)
