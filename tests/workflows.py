"""Drives the workflow in a folder of its own, as a user does."""

import io
import shutil
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

import pytest
import yaml
from scheduler import ROOT, make_targets

from feedbench.errors import UserError
from feedbench.tables.results import read_table


class Workspace:
    """Makes targets in this process, with the real plan, scripts, view and summary. Only Snakemake is left out."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)

    def command(self, *arguments, **config):
        """The command of a real run, for a test that must start it in its own way."""
        (self.folder / "settings.yaml").write_text(yaml.safe_dump({"name": "run", **_plain(config)}))
        snakemake = [sys.executable, "-m", "snakemake", "-s", str(ROOT / "Snakefile"), "--cores", "all"]
        return [*snakemake, *arguments, "--configfile", "settings.yaml"]

    def attempt(self, *arguments, **config):
        """Returns the finished process, with stderr in its stdout."""
        with chdir(self.folder), redirect_stdout(io.StringIO()) as printed, redirect_stderr(printed):
            try:
                make_targets(arguments, {"name": "run", **_plain(config)})
            except UserError as error:
                return subprocess.CompletedProcess(arguments, 1, f"{printed.getvalue()}feedbench: error: {error}\n")
        return subprocess.CompletedProcess(arguments, 0, printed.getvalue())

    def run(self, *arguments, **config):
        """Returns what the run printed."""
        done = self.attempt(*arguments, **config)
        assert done.returncode == 0, done.stdout[-6000:]
        return done.stdout

    def refusal(self, *arguments, **config):
        """Returns the error line of a run that must fail."""
        done = self.attempt(*arguments, **config)
        errors = [line for line in done.stdout.splitlines() if line.startswith("feedbench: error:")]
        assert done.returncode != 0, done.stdout[-6000:]
        assert errors, done.stdout[-6000:]
        return errors[-1]

    def path(self, name):
        return self.folder / "results/run" / name

    def table(self, name, text=()):
        return read_table(self.path(f"tables/{name}"), text)

    def done(self):
        """When each cached task was finished, by `stage/key`."""
        markers = (self.folder / "results/cache").glob("*/*/done.json")
        return {f"{marker.parts[-3]}/{marker.parts[-2]}": marker.stat().st_mtime_ns for marker in markers}

    def redone(self, *arguments, **config):
        """Runs, and returns the tasks that were made or made again."""
        before = self.done()
        self.run(*arguments, **config)
        return sorted(task for task, time in self.done().items() if before.get(task) != time)


class SnakemakeWorkspace(Workspace):
    """Starts the real Snakemake, which costs seconds. It is for what only Snakemake does."""

    def attempt(self, *arguments, **config):
        command = self.command(*arguments, **config)
        return subprocess.run(command, cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def stages(tasks):
    return {task.partition("/")[0] for task in tasks}


def _plain(value):
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return str(value) if isinstance(value, Path) else value


# The least that still runs every stage of the loader study.
TINY_LOADERS = {
    "stores": ["hdf5_packed"],
    "encodings": ["raw-32"],
    "engines": ["threads"],
    "size": 32,
    "workers": [1],
    "batch_sizes": [8],
    "page_cache": ["warm"],
    "repeats": 2,
    "rounds": 2,
    "seconds": 0.01,
    "remeasure": False,
}


def snapshot(folder):
    """The content and modification time of every file."""
    return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in folder.rglob("*") if file.is_file()}


def in_private_mounts(set_up, command):
    """The command, run after these mounts, which no other process sees. Skips the test where that is not allowed."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("mount namespaces are not available")
    return [*unshare, "sh", "-ec", f'{set_up}; exec "$@"', "-", *command]
