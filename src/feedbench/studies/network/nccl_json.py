"""Reads the JSON that nccl-tests write with -J."""

import re
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from feedbench.errors import UserError
from feedbench.studies.network.config import collective_name
from feedbench.studies.network.timings import Run
from feedbench.units import counted

SIGNATURE = re.compile(r'\s*\{(?=.*"args"\s*:).*"(out_of_place|nccl_version)"\s*:', re.DOTALL)


class _Timing(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)
    time: float | None = Field(None, ge=0)
    """In µs. With -C 1 there is only a `cpu_time`."""
    nwrong: float | None = None


class _Result(BaseModel):
    size: int = Field(ge=0, le=10**15)
    out_of_place: _Timing | None = None
    in_place: _Timing | None = None


class _Process(BaseModel):
    hostname: str
    group: int = 0
    device_info: str = ""


class _Config(BaseModel):
    nthreads: int = 1
    ngpus: int = 1
    devices: list[_Process] = []
    """One for each process, which drives `nthreads` times `ngpus` ranks."""


class _Report(BaseModel):
    args: list[str] = Field(min_length=1)
    config: _Config = _Config()
    results: list[_Result]


def read_nccl_json(path: Path, text: str, warn: Callable[[str], None]) -> list[Run]:
    """The out-of-place times, as from the printed output."""
    try:
        report = _Report.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(
            f"{', '.join([str(path), *map(str, first['loc'])])}: this JSON of nccl-tests is cut short or damaged "
            f"({first['msg']}); give the printed output instead."
        ) from None
    rows, wrong = [], 0
    for result in report.results:
        timings = [timing for timing in (result.out_of_place, result.in_place) if timing]
        if not timings or timings[0].time is None:
            raise UserError(f"{path}: the result for {result.size:,} bytes has no time; run nccl-tests without -C 1.")
        if any(timing.nwrong for timing in timings):
            wrong += 1
        else:
            rows.append((float(result.size), timings[0].time / 1e6))
    if wrong:
        warn(f"{path}: left out {counted(wrong, 'result')}, since nccl-tests found wrong values there.")
    # With NCCL_TESTS_SPLIT, each group runs a collective of its own.
    processes = [process for process in report.config.devices if not process.group]
    ranks = len(processes) * report.config.nthreads * report.config.ngpus
    nodes, hardware = len({process.hostname for process in processes}), processes[0].device_info if processes else ""
    collective = collective_name(PurePosixPath(report.args[0]).name)
    cure = ", or give the text output of nccl-tests"
    return [Run(1, collective, ranks or None, nodes or None, hardware, rows, other_cure=cure)] if rows else []
