import re

import pytest
import yaml
from workflows import ROOT

from feedbench.cli import snakemake_arguments
from feedbench.config import Config, load_config
from feedbench.config.reference import commented_config, keys_table
from feedbench.errors import UserError


def test_the_config_file_and_the_reference_match_the_model():
    cure = "run python -m feedbench.config.reference"
    assert (ROOT / "config/config.yaml").read_text(encoding="utf-8") == commented_config(), cure
    assert (ROOT / "docs/configuration.md").read_text(encoding="utf-8").endswith(keys_table()), cure


def test_uncommenting_the_file_gives_the_defaults():
    text = re.sub(r"^# (?=.*\w:( |$)| *#)", "", commented_config().partition("version: 1")[2], flags=re.MULTILINE)
    given = yaml.safe_load(text)
    assert given["loaders"]["hdf5"]["compression"] == "none"
    assert load_config(given).model_dump() == Config().model_dump()


def test_every_key_is_described():
    assert not re.findall(r"^\| `(.*?)` .*\|  \|$", keys_table(), flags=re.MULTILINE)


def test_the_classic_comparison_is_valid():
    loaders = load_config(yaml.safe_load((ROOT / "config/examples/hdf5_vs_folder.yaml").read_text())).loaders
    assert (loaders.interpolation, loaders.batch_sizes, loaders.workers, loaders.rounds) == ("lanczos", [48], [4], 3)


def test_values_from_the_command_line_arrive_as_text():
    config = load_config(
        {"Rescan": "false", "loaders": {"workers": "1,2", "stores": "LMDB"}, "advice": {"disk_budget": "1.5 TB"}}
    )
    assert (config.rescan, config.loaders.workers, config.loaders.stores) == (False, [1, 2], ["lmdb"])
    assert config.advice.disk_budget == 1_500_000_000_000


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"seed": "many"}, "config key seed: input should be a valid integer"),
        ({"loaders": {"encodings": ["jpeg-256"]}}, 'config key loaders.encodings: unknown encoding "jpeg-256"'),
        ({"name": "cache"}, "reserved"),
        ({"version": 2}, "upgrade feedbench"),
    ],
)
def test_a_mistake_names_its_key(given, message):
    with pytest.raises(UserError, match=message):
        load_config(given)


def test_the_name_follows_the_input(tmp_path):
    (tmp_path / "pets/train").mkdir(parents=True)
    assert [load_config({"images": tmp_path / path}).run_name for path in ("pets", "pets/train")] == [
        "pets",
        "pets-train",
    ]


@pytest.mark.parametrize(
    ("given", "added"),
    [
        ([], True),
        (["--jobs", "2"], True),
        (["-c4"], False),
        (["--cores=1"], False),
        (["--profile", str(ROOT / "profiles/slurm")], False),
    ],
)
def test_all_cores_are_used_unless_the_user_or_a_cluster_decides(given, added):
    assert snakemake_arguments(given)[2:] == ["--cores", "all"] * added + given
