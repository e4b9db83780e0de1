"""The installed package, away from the checkout. It reuses this environment's libraries, as beside a user's torch."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from workflows import ROOT

pytestmark = pytest.mark.skipif(not os.environ.get("FEEDBENCH_TEST_INSTALL"), reason="run by ./check install")
CODE_PATH = "from feedbench.loading.pixels.code_path import code_path; print(code_path())"


def run(*command, variables=(), **options):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | dict(variables)
    done = subprocess.run(command, capture_output=True, text=True, env=environment, **options)
    assert done.returncode == 0, done.stderr[-5000:]
    return done.stdout


def new_environment(tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "env")
    python, feedbench = tmp_path / "env/bin/python", tmp_path / "env/bin/feedbench"
    packages = Path(run(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip())
    # A folder named in a .pth file is searched, but its own .pth files, and so the checkout, are not.
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    return python, feedbench, packages


def test_without_a_compiler_it_installs_and_the_kernel_can_be_added_later(tmp_path):
    python, feedbench, _ = new_environment(tmp_path)
    install = [python, "-m", "pip", "install", "--ignore-installed", "--no-deps", "--no-cache-dir"]
    run(*install, f"git+file://{ROOT}", variables={"CC": "/no/compiler"})
    assert run(python, "-c", CODE_PATH, cwd=tmp_path) == "python\n"
    run(feedbench, "install", "kernel", cwd=tmp_path)
    assert run(python, "-c", CODE_PATH, cwd=tmp_path).startswith("kernel-")


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_the_quick_demo_runs_to_a_report(kind, tmp_path):
    python, feedbench, packages = new_environment(tmp_path)
    if kind == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", ROOT)
    source = next((tmp_path / "dist").glob("*.whl")) if kind == "wheel" else f"git+file://{ROOT}"
    run(python, "-m", "pip", "install", "--ignore-installed", "--no-deps", source)

    # The dependencies leave an older NumPy alone, and neither they nor the extra for FFCV bring a second OpenCV.
    if kind == "wheel":
        resolved = run(python, "-m", "pip", "install", "--dry-run", f"{source}[ffcv]", "numpy==2.2.6")
        assert "opencv-python-4" not in resolved.rpartition("Would install")[2]

    (work := tmp_path / "empty").mkdir()
    assert run(python, "-c", "import feedbench; print(feedbench.__file__)", cwd=work).startswith(str(packages))
    assert run(python, "-c", CODE_PATH, cwd=work).startswith("kernel-")
    run(feedbench, "init", cwd=work)
    with (work / "config/config.yaml").open("a") as config:
        config.write("effort: quick\n")
    printed = run(feedbench, "run", cwd=work)
    assert "results/demo/report.html" in printed
    assert "effort: quick" in (work / "results/demo/report.html").read_text()
