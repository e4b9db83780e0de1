"""The `feedbench` command."""

import argparse
import os
import re
import shutil
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib.metadata import version
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

from feedbench import installing
from feedbench.errors import UserError
from feedbench.terminal import escape_the_unprintable
from feedbench.units import counted, format_bytes

_CORES = re.compile(r"--cores(=.*)?|-c(\d*|all)|--executor(=.*)?|-e")


def workflow_folder() -> Path:
    """Inside the wheel, or else the checkout."""
    packaged = Path(__file__).parent / "_workflow"
    return packaged if (packaged / "Snakefile").exists() else Path(__file__).parents[2]


def snakemake_arguments(given: Sequence[str]) -> list[str]:
    """Adds `--cores all`, unless the user or a profile decides. On a cluster it would cap jobs at this node's cores."""
    words = [part for word in given for part in (word.split("=", 1) if word.startswith("--profile=") else [word])]
    profiles = [Path(name) for flag, name in pairwise(words) if flag == "--profile"]
    texts = [file.read_text() for profile in profiles for file in [*profile.glob("*.yaml"), profile] if file.is_file()]
    slurm = any(re.search(r"^executor: *slurm", text, re.MULTILINE) for text in texts)
    if slurm and not find_spec("snakemake_executor_plugin_slurm"):
        raise UserError("the Slurm profile needs Snakemake's plug-in; run pip install snakemake-executor-plugin-slurm")
    decided = any(re.search(r"^(cores|executor):", text, re.MULTILINE) for text in texts) or (profiles and not texts)
    cores = [] if decided or any(map(_CORES.fullmatch, given)) else ["--cores", "all"]
    return ["--snakefile", str(workflow_folder() / "Snakefile"), *cores, *given]


def _run(given: Sequence[str]) -> None:
    from feedbench.workflow.config_input import checked_arguments

    # Snakemake's plug-ins call programs of this environment, which may not be active.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    os.execv(sys.executable, [sys.executable, "-P", "-m", "snakemake", *snakemake_arguments(checked_arguments(given))])


def _init(_: argparse.Namespace) -> None:
    for name in ("config/config.yaml", "profiles/slurm/config.yaml"):
        if Path(name).exists():
            print(f"Kept {name}, which already exists.")
        else:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(workflow_folder() / name, name)
            print(f"Wrote {name}.")
    print("Set `images` in config/config.yaml, or leave it for the demo. Then: feedbench run")


def _clean(arguments: argparse.Namespace) -> None:
    from feedbench.workflow.owner import owning
    from feedbench.workflow.tasks import CACHE

    os.chdir(arguments.directory)
    if not CACHE.is_dir():
        raise UserError(f"{CACHE.absolute()} does not exist; run this in the folder that holds results/.")
    with owning(CACHE.absolute()) if arguments.delete or arguments.timings else nullcontext():
        _survey_and_clean(arguments.delete, arguments.timings)


def _survey_and_clean(delete: bool, timings: bool) -> None:
    from feedbench.workflow import cleaning, markers

    if timings:
        print(f"The next run repeats {counted(markers.clear_timings(), 'measurement')}. Conversions and exports stay.")
        if not delete:
            return
    cached = cleaning.survey()
    print(f"{'stage':<24}{'tasks':>7}{'in use':>11}{'unused':>11}")
    for stage in dict.fromkeys(each.task.stage for each in cached):
        own = [each for each in cached if each.task.stage == stage]
        sizes = (format_bytes(sum(each.bytes for each in own if each.used == used)) for used in (True, False))
        print(f"{stage:<24}{len(own):>7}", *(f"{size:>10}" for size in sizes))
    for export in cleaning.unfinished_exports():
        size = format_bytes(export.bytes) + (f" here, and more at {export.url}" if export.url else "")
        print(f"{export.folder} is a half-written export ({size}). Its command resumes it; or delete it.")
    unused = [each for each in cached if not each.used]
    amount = f"{counted(len(unused), 'task')} ({format_bytes(sum(each.bytes for each in unused))})"
    if not delete:
        print(f"The current results do not use {amount}. `feedbench clean --delete` removes those; exports stay.")
        return
    for each in unused:
        cleaning.remove(each.task)
    print(f"Removed {amount}.")


def _compare(arguments: argparse.Namespace) -> None:
    from feedbench.presenting.figures.legible import legible_line
    from feedbench.presenting.figures.machines import differences, machines
    from feedbench.presenting.figures.style import house_style, save

    if arguments.output.suffix not in (".png", ".pdf"):
        raise UserError(f"{arguments.output}: the figure's name must end in .png or .pdf.")
    with house_style():
        figure, lines = machines(arguments.results), differences(arguments.results)
        opening = "The runs differ in:" if lines else "The runs have the same recorded settings and hardware."
        save(figure, f"{opening} {'; '.join(lines)}", arguments.output)
    print(opening, *(f"  {legible_line(line)}" for line in lines), f"Wrote {arguments.output}.", sep="\n")


def _install(arguments: argparse.Namespace) -> None:
    installing.install(arguments.packages, workflow_folder() / "envs")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="feedbench", description="Find out how to keep the accelerators fed.")
    parser.add_argument("--version", action="version", version=version("feedbench"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("init", help="write a commented config and a Slurm profile here").set_defaults(work=_init)
    commands.add_parser("run", help="run the workflow here; takes Snakemake's arguments")
    clean = commands.add_parser("clean", help="show what the cache holds")
    clean.add_argument("--delete", action="store_true", help="remove what the current results do not use")
    clean.add_argument("--timings", action="store_true", help="make the next run measure everything again")
    clean.add_argument("-d", "--directory", default=".", help="the folder that holds results/")
    clean.set_defaults(work=_clean)
    compare = commands.add_parser("compare", help="draw the loader rankings of several runs in one figure")
    compare.add_argument("results", nargs="+", type=Path, help="folders such as results/pets")
    compare.add_argument("-o", "--output", type=Path, default=Path("comparison.png"))
    compare.set_defaults(work=_compare)
    install = commands.add_parser("install", help="add optional packages to this environment")
    install.add_argument("packages", nargs="+", choices=[*installing.PACKAGES, "kernel"])
    install.set_defaults(work=_install)
    return parser


def main() -> None:
    escape_the_unprintable()
    try:
        if sys.argv[1:2] in (["run"], ["clean"], ["compare"]):
            installing.require_workflow()
        if sys.argv[1:2] == ["run"]:
            _run(sys.argv[2:])
        arguments = _parser().parse_args()
        arguments.work(arguments)
    except UserError as error:
        sys.exit(f"feedbench: error: {error}")
    except OSError as error:
        sys.exit(f"feedbench: error: {error.filename}: {error.strerror}.")
