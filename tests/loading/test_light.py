"""Training needs only torch, NumPy and Pillow. `./check install` shows it in a real environment."""

import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from workflows import ROOT

import feedbench
from feedbench.errors import UserError
from feedbench.loading import extras


def test_watching_speeding_up_and_reading_a_folder_import_none_of_the_workflows_libraries(images):
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    heavy = {re.split("[<>=]", each)[0] for each in wanted} - {
        "torch",
        "torchvision",
        "numpy",
        "pillow",
        "typing-extensions",
    }
    found = packages_distributions().items()
    modules = {"cv2"} | {
        module for module, names in found if heavy & {name.lower().replace("_", "-") for name in names}
    }
    script = (
        f"import runpy, sys; sys.modules.update(dict.fromkeys({sorted(modules)})); del sys.argv[0];"
        "runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    command = [sys.executable, "-c", script, ROOT / "tests/install/light_job.py", images]
    done = subprocess.run(command, capture_output=True, text=True)
    assert ({"pandas", "yaml"} <= modules, done.stdout[-8:]) == (True, "True 23\n"), done.stderr[-3000:]


def test_a_store_names_the_library_that_it_lacks(marked, monkeypatch):
    folder = marked("lmdb")
    monkeypatch.setattr(extras, "library_version", lambda name: None)
    with pytest.raises(UserError, match="lmdb is not installed; run pip install lmdb"):
        feedbench.open_loader(folder)
