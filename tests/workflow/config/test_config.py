import re

import pytest
import yaml
from workflows import ROOT

from feedbench.cli import snakemake_arguments
from feedbench.errors import UserError
from feedbench.workflow.config import Config, load_config
from feedbench.workflow.config_reference import commented_config, keys_table


def test_the_config_file_and_the_reference_match_the_model():
    cure = "run python -m feedbench.workflow.config_reference"
    assert (ROOT / "config/config.yaml").read_text(encoding="utf-8") == commented_config(), cure
    assert (ROOT / "docs/reference/configuration.md").read_text(encoding="utf-8").endswith(keys_table()), cure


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
        ({"loaders": {"sample": True}}, "config key loaders.sample: input should be a valid integer"),
        ({"loaders": {"workers": False}}, "config key loaders.workers: input should be a valid integer"),
        ({"loaders": {"sample_bytes": 2}}, "config key loaders.sample_bytes: 2 has no unit"),
        ({"training": {"device_memory": "16"}}, "config key training.device_memory: 16 has no unit"),
        ({"loaders": {"sample:5": ""}}, '"sample:5" needs a space after its colon'),
        ({"cache_dir": "$SCRATCH/cache"}, "config key cache_dir: variables such as .SCRATCH are not expanded"),
        ({"images": "~no-such-user/pets"}, "config key images: ~no-such-user is nobody's home folder"),
    ],
)
def test_a_mistake_names_its_key(given, message):
    with pytest.raises(UserError, match=message):
        load_config(given)


def test_a_date_is_a_name_and_commas_separate_stores():
    config = load_config(yaml.safe_load("name: 2024-01-31\nloaders:\n  stores: folder, lmdb\n  whole_epochs: yes"))
    assert (config.name, config.loaders.stores, config.loaders.whole_epochs) == ("2024-01-31", ["folder", "lmdb"], True)


def test_a_path_through_a_link_and_up_means_what_it_does_in_a_shell(tmp_path):
    for name in ("disk/train", "disk/val", "val"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "train").symlink_to("disk/train")
    assert load_config({"images": tmp_path / "train/../val"}).images == tmp_path / "disk/val"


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
