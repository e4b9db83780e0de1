import os
import subprocess
import sys

import pytest
import torch
from workflows import ROOT


def check_gpu(*arguments, **variables):
    environment = os.environ | {"PYTHON": sys.executable} | variables
    return subprocess.run([ROOT / "check", "gpu", *arguments], capture_output=True, text=True, env=environment)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_it_says_so_and_fails():
    done = check_gpu()
    assert (done.returncode, done.stdout) == (1, "")
    assert "No GPU" in done.stderr


def test_a_rehearsal_says_what_it_is_and_skips_by_name(tmp_path):
    (tmp_path / "ffcv.py").write_text("raise ModuleNotFoundError(name='ffcv')")
    done = check_gpu("--rehearse", "pinned_loader", "ffcv", PYTHONPATH=str(tmp_path))
    assert done.returncode == 0, done.stdout + done.stderr
    for text in ("REHEARSAL ON THE CPU", "| pinned_loader | passed |", "| ffcv is not installed |", "1 skipped"):
        assert text in done.stdout
