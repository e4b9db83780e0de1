import subprocess
from types import SimpleNamespace

import pytest
import torch
from workflows import ROOT

from feedbench import installing
from feedbench.errors import UserError


def test_each_extra_is_installed_from_its_pins_beside_the_users_torch(monkeypatch):
    commands = []
    monkeypatch.setattr(subprocess, "run", lambda words, **_: commands.append(words) or SimpleNamespace(returncode=0))
    installing.install(["lance", "dali", "lance"], ROOT / "envs")
    assert [words[words.index("--requirement") + 1] for words in commands] == [
        str(ROOT / "envs/lance.txt"),
        str(ROOT / "envs/dali.txt"),
    ]
    assert any(word.startswith(f"torch=={torch.__version__.partition('+')[0]}") for word in commands[0])
    assert all("==" in (ROOT / f"envs/{name}.txt").read_text() for name in installing.PACKAGES)


def test_a_failed_installation_names_the_package(monkeypatch):
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: SimpleNamespace(returncode=1))
    with pytest.raises(UserError, match="pip could not install litdata"):
        installing.install(["litdata"], ROOT / "envs")


def test_the_set_up_installs_each_extra_once_and_again_after_a_rebuild(tmp_path):
    (tmp_path / "envs").symlink_to(ROOT / "envs")
    (python := tmp_path / ".venv/bin/python").parent.mkdir(parents=True)
    python.write_text('#!/bin/sh\necho "$4" >>asked\n')
    python.chmod(0o755)

    def set_up(extras):
        script = f"set -eu; root=$PWD; FEEDBENCH_EXTRAS={extras}; source envs/setup.sh; add_extras"
        return subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, text=True)

    assert [set_up(extras).returncode for extras in ("dali,lance", "dali", "")] == [0, 0, 0]
    (tmp_path / ".venv/lance.txt").unlink()
    set_up("")
    assert (tmp_path / "asked").read_text().split() == ["dali", "lance", "lance"]
    assert "FEEDBENCH_EXTRAS names daly; expected dali" in set_up("daly").stderr
