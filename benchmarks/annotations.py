"""Reading annotations at ImageNet scale, against the loop over an FFCV Loader that people run today.

All data is synthetic. It needs FFCV, about 2 GB in the temporary folder, and about a minute.
"""

import argparse
import io
import json
import mmap
import multiprocessing
import statistics
import struct
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from goals import MISSED, report, run_workflow
from PIL import Image

from feedbench.measuring.hardware import cpu_model, usable_cores
from feedbench.measuring.page_cache import evict, resident_pages
from feedbench.preparing.annotations.records import Request, read_annotations, read_records
from feedbench.preparing.annotations.selection import filter_samples
from feedbench.preparing.annotations.settings import FilterSettings, ReadingSettings, WorkerSettings
from feedbench.preparing.annotations.workers import summarise_workers
from feedbench.tables.results import read_table
from feedbench.workflow.config import Config
from feedbench.workflow.plan import Plan
from feedbench.workflow.planner import Site, needs_of, settings_of
from feedbench.workflow.planning.annotations import plan_annotations

RECORDS, WORKERS, LOOP_RECORDS, XML_FILES, REPEATS = 1_281_167, 1_705, 10_000, 20_000, 5
PAGE_BYTES = 2**23
# ImageNet-AB's fields: name, FFCV's type, and for arrays the dtype and the length.
FIELDS = (
    ("image", 2, "", 0),
    ("label", 1, "", 0),
    ("weight", 1, "", 0),
    ("loc_info", 4, "<f4", 2),
    ("selected_record", 4, "<f4", 2),
    ("selected_record_time", 1, "", 0),
    ("selected", 1, "", 0),
    ("estimateTime", 1, "", 0),
    ("worker_id", 255, "|u1", 15),
    ("assignment_id", 255, "|u1", 35),
)
ARRAYS = {name: np.dtype(dtype).itemsize * length for name, _, dtype, length in FIELDS if length}
IMAGE_CELL = np.dtype([("mode", "u1"), ("width", "<u2"), ("height", "<u2"), ("offset", "<u8")])


def descriptor(name: str, kind: int, dtype: str, length: int) -> bytes:
    element = json.dumps([["", dtype]]).encode()
    arguments = struct.pack("<33Q", length, *[0] * 31, len(element)) + element if length else b""
    return struct.pack("<B16s1024s", kind, name.encode(), arguments)


def write_file(path: Path, count: int, picture_bytes: int = 0) -> Path:
    """Lays the file out directly, as FFCV's writer takes minutes. Large pictures are a small JPEG and then a hole."""
    random, jpeg = np.random.default_rng(0), io.BytesIO()
    Image.fromarray(random.integers(0, 256, (16, 24, 3), np.uint8)).save(jpeg, "JPEG")
    sizes = {"image": max(picture_bytes, jpeg.tell()), **ARRAYS}
    rows = np.zeros(count, np.dtype([(name, IMAGE_CELL if kind == 2 else "<i8") for name, kind, *_ in FIELDS], True))
    head = b"".join(descriptor(*field) for field in FIELDS)
    stride, samples = sum(sizes.values()), np.arange(count)
    per_page, first_page = PAGE_BYTES // stride, (24 + len(head) + rows.nbytes) // PAGE_BYTES + 1
    starts = (first_page + samples // per_page) * PAGE_BYTES + samples % per_page * stride
    table = np.empty((count, len(sizes), 3), np.uint64)
    for place, (name, size) in enumerate(sizes.items()):
        offsets = starts + sum(islice(sizes.values(), place))
        table[:, place] = np.column_stack([samples, offsets, np.full(count, size)])
        (rows["image"]["offset"] if name == "image" else rows[name])[:] = offsets
    rows["image"]["width"], rows["image"]["height"] = 24, 16
    rows["label"], rows["selected"] = samples * 1000 // count, random.random(count) < 0.87
    rows["estimateTime"] = np.where(random.random(count) < 0.864, random.lognormal(6.3, 0.8, count), -1)
    assignments = random.permutation(count) // 48
    workers = random.integers(WORKERS, size=count // 48 + 1)[assignments]
    contents = np.zeros(count, [(name, f"S{size}") for name, size in ARRAYS.items()])
    contents["worker_id"] = np.array([f"W{number:09d}" for number in range(WORKERS)], "S")[workers]
    contents["assignment_id"] = np.array([f"A{number:029d}" for number in range(count // 48 + 1)], "S")[assignments]
    table_at = int(starts[-1] // PAGE_BYTES + 1) * PAGE_BYTES
    step = 1 if picture_bytes else per_page
    with path.open("wb") as file:
        file.write(struct.pack("<HHIQQ", 2, len(FIELDS), PAGE_BYTES, count, table_at) + head + rows.tobytes())
        for first in range(0, count, step):
            own = contents[first : first + step]
            block = np.zeros(len(own), [("image", f"S{jpeg.tell()}"), ("arrays", contents.dtype)])
            block["image"], block["arrays"] = jpeg.getvalue(), own
            file.seek(int(starts[first]))
            if picture_bytes:
                file.write(jpeg.getvalue())
                file.seek(int(starts[first]) + picture_bytes)
            file.write((own if picture_bytes else block).tobytes())
        file.seek(table_at)
        file.write(table.tobytes())
    return path


def one_at_a_time(path: Path) -> tuple[float, list[int], dict[str, int]]:
    """Samples per second once the Loader is compiled, the rejected indices, and each worker's count of times."""
    from ffcv.fields import NDArrayField
    from ffcv.loader import Loader

    loader = Loader(str(path), 1, 1, custom_fields=dict.fromkeys(("worker_id", "assignment_id"), NDArrayField))
    rejected, times, start = [], dict[str, list[int]](), 0.0
    for index, (*_, selected, time_ms, worker, _) in enumerate(loader):
        start = start or time.perf_counter()
        if selected.item() != 1 or time_ms.item() < 0:
            rejected.append(index)
        if time_ms.item() > 0:
            times.setdefault(bytes(worker[0].tolist()).rstrip(b"\0").decode(), []).append(time_ms.item())
    rate = (len(loader) - 1) / (time.perf_counter() - start)
    return rate, rejected, {worker: len(own) for worker, own in times.items()}


def our_tasks(path: Path) -> tuple[float, list[int], pd.DataFrame]:
    """The workflow's own three tasks, from an empty cache to not_selected.npy and the worker tables on disk."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        start = time.perf_counter()
        plan = Plan(Config(annotations=path), Site("benchmark", 1, 0, 0))
        plan_annotations(plan, None)
        rejected, writers = plan.published["not_selected.npy"], plan.published["writer_statistics.csv"]
        (records,) = needs_of(writers.task)["records"]
        reading = settings_of(records, ReadingSettings)
        flags, rules = settings_of(writers.task, WorkerSettings), settings_of(rejected.task, FilterSettings)
        plan.make_now(records, lambda out: read_annotations(reading, out, processes=1))
        plan.make_now(rejected.task, lambda out: filter_samples(rules, records.out, None, None, out))
        plan.make_now(writers.task, lambda out: summarise_workers(flags, records.out, out))
        return time.perf_counter() - start, np.load(rejected.source).tolist(), read_table(Path(writers.source))


def seconds_and_memory(path: Path) -> tuple[float, float]:
    """The median time, and the peak resident bytes of the whole process, imports and mapped pages included."""
    repeats = [our_tasks(path)[0] for _ in range(REPEATS)]
    print(f"{path.stem}: {', '.join(f'{seconds:.2f}' for seconds in repeats)} s", flush=True)
    return statistics.median(repeats), 1024 * int(
        Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    )


def in_a_fresh_process(function: Callable[[Path], Any], path: Path) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, path).result()


def xml_rates(folder: Path) -> dict[str, float]:
    track = "<mouseTracking><x>0.41</x><y>0.62</y><time>1640000000000</time></mouseTracking>" * 8
    with tarfile.open(folder / "xml.tar.gz", "w:gz", compresslevel=6, format=tarfile.GNU_FORMAT) as archive:
        for number in range(XML_FILES):
            name = f"xml/n{number // 1000:08d}/image_{number}.xml"
            content = (
                f"<annotation><metadata><selected>{number % 8 > 0}</selected><estimateTime>{number}</estimateTime>"
                f"<worker_id>W{number % WORKERS}</worker_id><assignment_id>A{number // 48}</assignment_id>{track}"
                "</metadata></annotation>"
            ).encode()
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    rates = {}
    for kind, name in (("folder", "xml"), ("archive", "xml.tar.gz")):
        start = time.perf_counter()
        records = read_records(Request(folder / name, kind, processes=usable_cores()))
        rates[kind] = len(records.rows) / (time.perf_counter() - start)
    return rates


def whole_target(path: Path, repeats: int) -> float:
    """The median seconds of the command, from an empty cache to the three figures."""
    with tempfile.TemporaryDirectory() as folder:
        times = [run_workflow(Path(folder, str(each)), "annotations", annotations=str(path)) for each in range(repeats)]
    print(f"The whole target: {', '.join(f'{seconds:.1f}' for seconds in times)} s", flush=True)
    return statistics.median(times)


def stages_alone(folder: Path, loop_s: float) -> None:
    tenth, _ = in_a_fresh_process(seconds_and_memory, write_file(folder / "tenth.ffcv", RECORDS // 10))
    whole, memory = in_a_fresh_process(seconds_and_memory, folder / "whole.ffcv")
    report("Times faster than the loop, without start-up and figures", loop_s / whole, low=200)
    report("Peak memory in GB", memory / 1e9, high=1)
    report("Time for ten times the records", whole / tenth, high=12)

    # 234 kB a picture makes 300 GB at ImageNet's count.
    for picture_bytes in (23_400, 234_000):
        large = write_file(folder / "large.ffcv", LOOP_RECORDS, picture_bytes)
        if not evict([large]):
            print("Not measured: the bytes read, as this file system cannot drop a file from the page cache.")
            break
        cold = our_tasks(large)[0]
        pages, warm = resident_pages(large)[0], our_tasks(large)[0]
        print(f"{LOOP_RECORDS:,} pictures of {picture_bytes:,} B: {cold:.2f} s cold, {warm:.2f} s warm.")
        report(f"Pages of {mmap.PAGESIZE:,} B read per record", pages / LOOP_RECORDS, high=1.1)
    for kind, files_per_s in xml_rates(folder).items():
        report(f"XML files per second, {kind}", files_per_s, low=5000)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only-target", action="store_true", help="time only the whole command, in half a minute")
    arguments = parser.parse_args()
    print(f"{cpu_model()}, {usable_cores()} cores")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        part = write_file(folder / "part.ffcv", LOOP_RECORDS)
        rate, rejected, counts = in_a_fresh_process(one_at_a_time, part)
        _, ours, writers = our_tasks(part)
        our_counts = list(zip(writers["writer_id"], writers["worker_counts"], strict=True))
        if ours != rejected or our_counts != [*counts.items()]:
            sys.exit("The loop and feedbench disagree.")
        print(f"Loop: {rate:,.0f} samples/s, so {RECORDS / rate:.0f} s for {RECORDS:,} records.")
        target_s = whole_target(write_file(folder / "whole.ffcv", RECORDS), repeats=3)
        report("Times faster than the loop, the whole `annotations` target", RECORDS / rate / target_s, low=20)
        if not arguments.only_target:
            stages_alone(folder, RECORDS / rate)
    return bool(MISSED)


if __name__ == "__main__":
    sys.exit(main())
