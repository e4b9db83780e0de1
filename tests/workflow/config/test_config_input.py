import subprocess
import sys

import pytest
from snakemake.cli import parse_config
from workflows import ROOT

from feedbench.errors import UserError
from feedbench.workflow.config_input import checked_arguments


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", ": this holds no keys"),
        (b"# images: pets\n", ": this holds no keys"),
        (b"loaders:\n\tsample: 5\n", ", line 2: YAML allows no tab here"),
        (b"seed: 1\nname: a: b\n", ", line 2: not valid YAML or JSON"),
        ("seed: 1\n".encode("utf-16"), ": this is not UTF-8 text"),
        ('{\n\t"seed": 1\n}'.encode("utf-8-sig"), ", line 2: JSON with both tabs and a byte order mark"),
        (b"loaders:\n  size: 8\nloaders:\n  sample: 4\n", ', line 3: the key "loaders" is already on line 1'),
        (b"loaders:\n  size: 8\n  size: 9\n", ', line 3: the key "size" is already on line 2'),
        (b'{"seed": 1, "seed": 2}', ': the key "seed" is given twice'),
    ],
)
def test_a_config_file_that_would_be_misread_is_named_with_the_cause(tmp_path, content, message):
    (tmp_path / "my.yaml").write_bytes(content)
    with pytest.raises(UserError, match=f"my.yaml{message}"):
        checked_arguments(["--configfile", str(tmp_path / "my.yaml")])


@pytest.mark.parametrize("content", [b"\xef\xbb\xbfseed: 1\r\n", b'\xef\xbb\xbf{"seed": 1}', b'{\n\t"seed": 1\n}'])
def test_sound_arguments_pass_unchanged(tmp_path, content):
    (tmp_path / "my.yaml").write_bytes(content)
    given = ["-d", str(ROOT), "audit", f"--configfile={tmp_path}/my.yaml", "convert", "-C", "seed=1", "-f", "a.b"]
    assert checked_arguments(given) == given


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("--config images=", "the path is empty"),
        ("--config images=pets --config effort=quick", "--config is given twice"),
        ("--configfile a.yaml --configfile b.yaml", "--configfile is given twice"),
        ("--config loaders.hdf5.swmr=true", "write 'loaders={hdf5: {swmr: true}}'"),
        ("--config images=pets audit", "if it is a target, name it before --config"),
        ("--configfile nowhere.yaml", "nowhere.yaml: no such config file"),
    ],
)
def test_a_mistake_on_the_command_line_comes_with_its_cure(given, message):
    with pytest.raises(UserError, match=message):
        checked_arguments(given.split())


@pytest.mark.parametrize("name", ["2024_01", "007", "1.10", "set #2", "Bob's: x", "[old]", "True", "pets", "caf\udce9"])
def test_a_folders_name_reaches_the_workflow_as_typed(name):
    assert parse_config(checked_arguments(["--config", f"images={name}"])[1:]) == {"images": name}


def test_run_checks_the_config_of_the_working_directory(tmp_path):
    (tmp_path / "config").mkdir()
    (tmp_path / "config/config.yaml").touch()
    done = subprocess.run([sys.executable, "-m", "feedbench", "run", "-d", tmp_path], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith(f"feedbench: error: {tmp_path}/config/config.yaml: this holds no keys")
