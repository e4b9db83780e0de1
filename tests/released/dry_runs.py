"""Dry runs whose digests are the same on every machine and in every folder.

A digest covers absolute paths, modification times, file contents, library versions, and the machine's label, cores and
memory. Here each of these is fixed. All inputs are synthetic, and most are only fingerprinted, never read.
"""

import json
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import yaml

HERE = Path(__file__).parent
LIBRARIES = {
    "ffcv": "1.0.2",
    "h5py": "3.14.0",
    "hdf5plugin": "5.1.0",
    "lmdb": "1.7.3",
    "numba": "0.61.2",
    "numpy": "2.2.6",
    "opencv-python-headless": "4.12.0",
    "pillow": "11.3.0",
    "pyarrow": "21.0.0",
    "scikit-image": "0.25.2",
    "scipy": "1.16.1",
    "simplejpeg": "1.8.2",
    "tables": "3.10.2",
    "torch": "2.8.0",
    "torchvision": "0.23.0",
    "webdataset": "1.0.2",
}
# Linux has this name for the working directory, wherever that is.
_SITECUSTOMIZE = 'import os\nos.getcwd = lambda: "/proc/self/cwd"\n'
_DEMO = "results/cache/make_demo/photographs-f72fcc2f09f6"
_RECORD = "selected,estimateTime,worker_id,assignment_id"


def _pictures(folder, classes):
    """PPM files, whose bytes depend on no library."""
    return {
        f"{folder}/{label}/{label}_{place}.ppm": b"P6 8 %d 255\n" % (8 + place) + bytes([place]) * 24 * (8 + place)
        for label in classes
        for place in range(4)
    }


def _table(header, pictures, below, row):
    lines = [f"{name.removeprefix(below)},{row.format(label=Path(name).parent.name)}" for name in pictures]
    return "\n".join([header, *lines, ""])


def _inputs():
    pets = _pictures("pets/train", ("ant", "bee", "cat")) | _pictures("pets/val", ("ant", "cat"))
    # The real demo's JPEG files depend on the build of Pillow, so a finished task stands in for it.
    demo = _pictures(f"{_DEMO}/out/images", ("cat", "rocket"))
    return {
        **pets,
        **demo,
        f"{_DEMO}/out/annotations.csv": _table(f"path,{_RECORD}", demo, f"{_DEMO}/out/images/", "1,400,w1,a1"),
        f"{_DEMO}/done.json": '{"format_version": 1}',
        "clicks.csv": _table(f"path,{_RECORD.replace('selected', 'clicked')}", pets, "pets/", "1,400,w1,a1"),
        "pets.csv": _table(f"file,species,{_RECORD}", pets, "pets/", "{label},1,400,w1,a1"),
        "xml/ant/ant_0.xml": "<annotation><metadata><selected>True</selected></metadata></annotation>",
        "digits/train-images-idx3-ubyte": struct.pack(">4I", 0x803, 40, 4, 4) + bytes(640),
        "digits/train-labels-idx1-ubyte": struct.pack(">2I", 0x801, 40) + bytes(40),
        "steps/first.jsonl": '{"net": "resnet50", "batch_size": 32, "ms": 100.0}\n',
        "more_steps.csv": "net,batch_size,ms\nresnet50,64,190\n",
        "timings/two.csv": "ranks,bytes,seconds\n2,1024,0.001\n",
        "eight.csv": "bytes,seconds\n1024,0.002\n",
        "layers.csv": "bytes,backward_s\n4096,0.01\n",
        "mine.py": "import helper\n\nflip = net = helper.same\n",
        "helper.py": "def same(value):\n    return value\n",
        "site/sitecustomize.py": _SITECUSTOMIZE,
        **{
            f"site/{name.replace('-', '_')}-{version}.dist-info/METADATA": f"Name: {name}\nVersion: {version}\n"
            for name, version in LIBRARIES.items()
        },
    }


def configurations():
    return yaml.safe_load((HERE / "configurations.yaml").read_text())


def dry_run(name, folder):
    """Plans one of the configurations in an empty folder. Returns the settings.json files by `stage/key`."""
    given = configurations()[name]
    files = {"settings.yaml": given["config"], "node/config.yaml": {"default-resources": given["node"]}}
    for path, content in (_inputs() | {path: yaml.safe_dump(value) for path, value in files.items()}).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content.encode() if isinstance(content, str) else content)
        os.utime(folder / path, (1_700_000_000, 1_700_000_000))
    shutil.copyfile(HERE / "arrays.h5", folder / "arrays.h5")
    search = os.pathsep.join(filter(None, [str(folder / "site"), os.environ.get("PYTHONPATH")]))
    arguments = ["run", "-n", "--profile", "node", "--configfile", "settings.yaml"]
    done = subprocess.run(
        [sys.executable, "-m", "feedbench", *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": search},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, (done.stdout + done.stderr)[-6000:]
    planned = sorted(folder.glob("results/cache/*/*/settings.json"))
    return {"/".join(file.parts[-3:-1]): json.loads(file.read_text()) for file in planned}
