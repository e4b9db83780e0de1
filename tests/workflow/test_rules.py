"""The rules are written out, and the plan keeps to them."""

import importlib
import pkgutil
import re
import shutil
import subprocess

import pytest
from scheduler import ROOT, RULES

from feedbench.workflow import planning
from feedbench.workflow.config_reference import rule_graph
from feedbench.workflow.tasks import Stage

MODULES = [
    importlib.import_module(f"{planning.__name__}.{each.name}") for each in pkgutil.iter_modules(planning.__path__)
]
STAGES = {each.name: each for module in MODULES for each in vars(module).values() if isinstance(each, Stage)}


def test_every_stage_has_a_rule_and_every_cached_rule_a_stage():
    assert {name for name, body in RULES.items() if f'"results/cache/{name}/{{key}}/done.json"' in body} == set(STAGES)


def test_every_rule_explains_itself_and_runs_its_own_script():
    assert [name for name, body in RULES.items() if not body.lstrip().startswith('"""')] == []
    scripts = {name: re.findall(r'"\.\./scripts/(\w+)\.py"', body) for name, body in RULES.items() if "script:" in body}
    assert scripts == {file.stem: [file.stem] for file in ROOT.glob("scripts/*.py")}


def test_a_stage_is_timed_exactly_if_its_rule_takes_the_whole_machine():
    alone = {name for name, body in RULES.items() if "**WHOLE_MACHINE" in body and "threads: all_cores" in body}
    assert alone == {name for name, stage in STAGES.items() if stage.timed}


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("", 'the plan gives merge_audit the input "shards", which its rule does not declare'),
        ('shards=needs("shards", rules.make_demo),', 'the plan takes "shards" of merge_audit from audit_shard'),
    ],
)
def test_a_rule_that_disagrees_with_the_plan_stops_the_run(workspace, images, tmp_path, written, message):
    for folder in ("rules", "envs"):
        shutil.copytree(ROOT / folder, tmp_path / "copy" / folder)
    rules = tmp_path / "copy/rules/dataset.smk"
    rules.write_text(rules.read_text().replace('shards=needs("shards", rules.audit_shard),', written))
    command = workspace.command("--dry-run", images=images)
    command[command.index("-s") + 1] = shutil.copy(ROOT / "Snakefile", tmp_path / "copy")
    done = subprocess.run(command, cwd=workspace.folder, capture_output=True, text=True)
    assert done.returncode != 0
    assert message in done.stderr


def test_the_docs_show_the_graph_of_the_rules():
    assert rule_graph(ROOT) in (ROOT / "docs/reference/architecture.md").read_text(), (
        "run python -m feedbench.workflow.config_reference"
    )
