"""Measures all-reduce and all-gather among ranks started by torchrun or srun, as a table for network.logs.

torchrun --nnodes 2 --nproc-per-node 8 --rdzv-backend c10d --rdzv-endpoint HOST -m feedbench.network.measure out.csv
srun --nodes 2 --ntasks-per-node 8 python -m feedbench.network.measure out.csv
"""

import argparse
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd
import torch

from feedbench.errors import UserError, one_line
from feedbench.files import nearest_existing, replacing
from feedbench.measuring.hardware import machine_label, provenance
from feedbench.studies.network.collective_timing import LEAST_BYTES, Member, joined, time_collectives
from feedbench.tables.results import write_table
from feedbench.units import counted, parse_bytes

_LAUNCHERS = (("RANK", "WORLD_SIZE", "LOCAL_RANK"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"))


def member_from(environment: Mapping[str, str], output: Path, backend: str, timeout_s: float) -> Member:
    """torchrun's variables come first, since srun may have started torchrun."""
    names = next((names for names in _LAUNCHERS if all(environment.get(name, "").isdigit() for name in names)), None)
    rank, ranks, local_rank = (int(environment[name]) for name in names) if names else (0, 1, 0)
    if ranks < 2:
        raise UserError("this needs two or more ranks; start it with torchrun or srun, as --help shows.")
    store_file = None
    if not (environment.get("MASTER_ADDR") and environment.get("MASTER_PORT")):
        if "SLURM_JOB_ID" not in environment:
            raise UserError("the ranks have no place to meet; set MASTER_ADDR and MASTER_PORT, or use torchrun.")
        step = "-".join(environment.get(f"SLURM_{name}", "0") for name in ("JOB_ID", "RESTART_COUNT", "STEP_ID"))
        store_file = str(output.absolute().with_name(f".feedbench-ranks-{step}"))
    return Member(rank, ranks, local_rank, backend, store_file, timeout_s)


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m feedbench.network.measure", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("output", type=Path, help="the CSV file; under srun, in a folder that all nodes share")
    parser.add_argument("--backend", choices=("nccl", "gloo"), help="default: nccl where there are GPUs")
    parser.add_argument("--max-bytes", default="256MiB", help="the largest message (default: %(default)s)")
    parser.add_argument("--repeats", type=int, default=5, help="rounds over all sizes (default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=0.05, help="per size and round (default: %(default)s)")
    parser.add_argument("--timeout", type=float, default=300, help="seconds to wait for a rank (default: %(default)s)")
    options = parser.parse_args(arguments)
    try:
        options.max_bytes = parse_bytes(options.max_bytes)
    except ValueError as error:
        parser.error(f"--max-bytes: {error}")
    if not 4 * LEAST_BYTES <= options.max_bytes <= 2**36:
        parser.error("--max-bytes must be from 4KiB to 64GiB")
    if not all(0 < value < 1e6 for value in (options.repeats, options.seconds, options.timeout)):
        parser.error("--repeats, --seconds and --timeout must be above 0 and below a million")
    return options


def measure(options: argparse.Namespace) -> None:
    output: Path = options.output
    has_nccl = torch.cuda.is_available() and torch.distributed.is_nccl_available()
    if options.backend == "nccl" and not has_nccl:
        raise UserError("--backend nccl needs a GPU and a torch built with NCCL; use --backend gloo.")
    member = member_from(os.environ, output, options.backend or ("nccl" if has_nccl else "gloo"), options.timeout)
    if member.rank == 0 or member.store_file:
        folder = nearest_existing(output.parent)
        if output.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
            raise UserError(f"{output}: cannot be written; name a file in a folder that you may write to.")
        output.parent.mkdir(parents=True, exist_ok=True)
    with joined(member) as device:
        rows = list(time_collectives(device, options.max_bytes, options.repeats, options.seconds))
    if member.rank == 0:
        table = pd.DataFrame(rows).sort_values(["collective", "bytes", "repeat"])
        with replacing(output) as partial:
            write_table(table.assign(**provenance(machine_label(), output, ["torch"])), partial)
        print(
            f"Measured {member.ranks} ranks on {counted(rows[0]['nodes'], 'node')} with {rows[0]['hardware']}. "
            f"Give {output} to feedbench in network.logs."
        )


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        measure(_parse(arguments))
    except (UserError, RuntimeError, OSError) as error:
        sys.exit(f"feedbench: error: {one_line(error)}")
