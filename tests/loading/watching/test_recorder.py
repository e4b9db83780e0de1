import json
import subprocess
import sys

import numpy as np
import pytest
import torch

import feedbench


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_scalars_of_numpy_and_torch_become_plain_values(tmp_path):
    recorder = feedbench.Recorder(tmp_path / "new/log.jsonl", fp16=np.bool_(True), dtype=torch.float16)
    recorder.record(a=np.int64(8), b=np.float32(0.5), c=torch.ones(1, requires_grad=True), d=torch.tensor(np.nan))
    assert (
        recorder.path.read_text() == '{"fp16": true, "dtype": "torch.float16", "a": 8, "b": 0.5, "c": 1.0, "d": null}\n'
    )


def test_no_field_leaks_into_the_next_row(tmp_path):
    recorder = feedbench.Recorder(tmp_path / "log.jsonl", method="ckpt")
    recorder.record(method="swap", peak=5)
    with pytest.raises(TypeError, match='the field "model" is a object'):
        recorder.record(ips=1, model=object())
    recorder.record(batch_size=2)
    assert rows(recorder.path) == [{"method": "swap", "peak": 5}, {"method": "ckpt", "batch_size": 2}]


def test_a_line_that_was_cut_short_does_not_spoil_the_next(tmp_path):
    path = tmp_path / "log.jsonl"
    path.write_text('{"batch_si')
    feedbench.Recorder(path).record(batch_size=2)
    assert path.read_text().splitlines() == ['{"batch_si', '{"batch_size": 2}']


def test_processes_share_a_file_and_import_no_heavy_library(tmp_path):
    script = """
import sys, feedbench
recorder = feedbench.Recorder(sys.argv[1], rank=int(sys.argv[2]))
for step in range(150):
    recorder.record(step=step, padding="x" * 20_000)
assert not {"torch", "pandas", "numpy", "snakemake"} & set(sys.modules)
"""
    path = tmp_path / "log.jsonl"
    writers = [subprocess.Popen([sys.executable, "-c", script, path, str(rank)]) for rank in range(4)]
    assert [writer.wait() for writer in writers] == [0] * 4
    found = sorted((row["rank"], row["step"]) for row in rows(path))
    assert found == [(rank, step) for rank in range(4) for step in range(150)]
