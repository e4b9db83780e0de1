import subprocess
import sys

from workflows import ROOT

HOST = """
module feedbench:
    snakefile: {snakefile!r}
    config: {{"images": {images!r}, "name": "pets", "export": {{"store": "lmdb", "encoding": "raw"}}}}

use rule * from feedbench as feedbench_*

rule count:
    input: rules.feedbench_export.output, "results/pets/tables/quarantine.csv"
    output: "shards.txt"
    shell: "ls results/pets/export/*.lmdb > {{output}}"
"""


def test_another_workflow_uses_ours_as_a_module(images, tmp_path):
    (tmp_path / "Snakefile").write_text(HOST.format(snakefile=str(ROOT / "Snakefile"), images=str(images)))
    command = [sys.executable, "-m", "snakemake", "--cores", "2", "shards.txt"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert (tmp_path / "shards.txt").read_text() == "results/pets/export/train-00000.lmdb\n"


def test_parsing_the_snakefile_imports_neither_torch_nor_ffcv(workspace, images):
    command = workspace.command("--dry-run", images=images)
    done = subprocess.run(
        [command[0], "-X", "importtime", *command[1:]], cwd=workspace.folder, capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "feedbench.workflow.planning.loaders" in imported
    assert not {"torch", "ffcv", "matplotlib"} & imported
