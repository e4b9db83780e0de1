"""The installed package, away from the checkout. It reuses this environment's libraries, as beside a user's torch."""

import os
import subprocess
import sys
import sysconfig
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from workflows import ROOT

pytestmark = pytest.mark.skipif(not os.environ.get("FEEDBENCH_TEST_INSTALL"), reason="run by ./check install")
CODE_PATH = "from feedbench.loading.pixels.code_path import code_path; print(code_path())"


def run(*command, variables=(), **options):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | dict(variables)
    done = subprocess.run(command, capture_output=True, text=True, env=environment, **options)
    assert done.returncode == 0, done.stderr[-5000:]
    return done.stdout


def new_environment(tmp_path, libraries=None):
    run(sys.executable, "-m", "venv", tmp_path / "env")
    python, feedbench = tmp_path / "env/bin/python", tmp_path / "env/bin/feedbench"
    packages = Path(run(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip())
    # A folder named in a .pth file is searched, but its own .pth files, and so the checkout, are not.
    (packages / "libraries.pth").write_text(str(libraries or sysconfig.get_path("purelib")))
    return python, feedbench, packages


def test_without_a_compiler_it_installs_and_the_kernel_can_be_added_later(tmp_path):
    python, feedbench, _ = new_environment(tmp_path)
    install = [python, "-m", "pip", "install", "--ignore-installed", "--no-deps", "--no-cache-dir"]
    run(*install, f"git+file://{ROOT}", variables={"CC": "/no/compiler"})
    assert run(python, "-c", CODE_PATH, cwd=tmp_path) == "python\n"
    run(feedbench, "install", "kernel", cwd=tmp_path)
    assert run(python, "-c", CODE_PATH, cwd=tmp_path).startswith("kernel-")


def link_with_its_needs(name, folder):
    library = distribution(name)
    for top in {file.parts[0] for file in library.files} - {"..", "__pycache__"}:
        if not (folder / top).exists():
            (folder / top).symlink_to(library.locate_file(top))
    for needed in map(Requirement, library.requires or ()):
        if needed.name != "numpy" and (not needed.marker or needed.marker.evaluate({"extra": ""})):
            link_with_its_needs(needed.name, folder)


def test_a_light_install_trains_beside_numpy_1_and_changes_nothing_else(images, tmp_path):
    (libraries := tmp_path / "libraries").mkdir()
    link_with_its_needs("torchvision", libraries)
    python, feedbench, _ = new_environment(tmp_path, libraries)
    run(python, "-m", "pip", "install", "numpy==1.26.4")
    before = run(python, "-m", "pip", "list", "--format=freeze").split()
    assert not {"pandas", "scipy", "psutil", "pyyaml"} & {line.partition("==")[0].lower() for line in before}
    run(python, "-m", "pip", "install", "--no-deps", f"git+file://{ROOT}")

    for kernel in ("", "off"):
        printed = run(python, Path(__file__).with_name("light_job.py"), images, variables={"FEEDBENCH_KERNEL": kernel})
        assert printed.endswith("True 23\n")
    assert run(python, "-c", CODE_PATH, cwd=tmp_path).startswith("kernel-")
    assert [
        line for line in run(python, "-m", "pip", "list", "--format=freeze").split() if "feedbench" not in line
    ] == before
    assert "The pixel kernel is" in run(feedbench, "install", "kernel")
    assert (
        "the workflow needs braceexpand, h5py"
        in subprocess.run([feedbench, "run"], capture_output=True, text=True).stderr
    )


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
