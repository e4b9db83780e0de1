"""Writes the same few pictures in the forms in which datasets are published."""

import io
import json
import re
import tarfile
import tempfile
import zipfile
from contextlib import chdir

import pyarrow as pa
import pyarrow.parquet as pq
import scipy.io
import yaml
from conversions import verified
from in_process import InProcess
from pictures import picture
from PIL import Image
from webdataset import TarWriter

import feedbench
from feedbench.loading.engines.protocol import Settings
from feedbench.loading.stores.dataset import read_description
from feedbench.preparing.encoding.source_references import describe_source
from feedbench.preparing.sample import read_sample
from feedbench.preparing.sources.config import SourceConfig
from feedbench.preparing.sources.protocol import Source, kind_of, list_entries
from feedbench.studies.loaders.baselines import baseline_for, load_baseline
from feedbench.workflow.planning.dataset import plan_sample

CLASSES = ["ant", "bee", "cat"]


def png(seed):
    content = io.BytesIO()
    Image.fromarray(picture(seed, 20, 16)).save(content, "PNG")
    return content.getvalue()


# The split, the class number and the file of each.
SAMPLES = [
    (split, seed % 3, png(seed)) for split, seeds in (("train", range(12)), ("val", range(12, 18))) for seed in seeds
]
TREE = {f"{split}/{CLASSES[label]}/{at:02d}.png": content for at, (split, label, content) in enumerate(SAMPLES)}


def listing_of(path, **options):
    labels = options.pop("labels", [])
    labels = list(map(str, labels if isinstance(labels, list) else [labels]))
    with tempfile.TemporaryDirectory() as copy:
        return list_entries(Source(kind_of(path), str(path), 10**8, labels=labels, copy=copy, **options))


def _as_bytes(content):
    return (
        content
        if isinstance(content, bytes)
        else (content if isinstance(content, str) else json.dumps(content)).encode()
    )


def write_files(root, files):
    """`files` gives the bytes, text or JSON of each path, or is a text of the paths of pictures."""
    for name, content in (dict.fromkeys(files.split(), png(0)) if isinstance(files, str) else files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(_as_bytes(content))
    return root


def write_tar(path, files, mode="w"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(_as_bytes(content))
            archive.addfile(member, io.BytesIO(_as_bytes(content)))
    return path


def write_zip(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, _as_bytes(content))
    return path


def write_parquet(path, contents, names=None, row_group_size=4, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table({"image": [{"bytes": content, "path": ""} for content in contents], **columns})
    features = {"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}}
    table = table.replace_schema_metadata({"huggingface": json.dumps(features)} if names else None)
    pq.write_table(table, path, row_group_size=row_group_size)
    return path


SHARDS = {"train-00000": SAMPLES[:6], "train-00001": SAMPLES[6:12], "val-00000": SAMPLES[12:]}


def parquet_shards(folder):
    for name, samples in SHARDS.items():
        _, labels, contents = zip(*samples, strict=True)
        write_parquet(folder / f"data/{name}-of-00002.parquet", contents, CLASSES, label=labels)
    return write_files(folder, {"README.md": "# Pets", "preview.png": png(99)})


def webdataset_shards(folder):
    """By the stock library."""
    folder.mkdir()
    for name, samples in SHARDS.items():
        with (folder / f"pets-{name}.tar").open("wb") as file, TarWriter(file) as writer:
            for key, (_, label, content) in enumerate(samples):
                writer.write({"__key__": f"{key:04d}", "png": content, "cls": label, "txt": f"A {CLASSES[label]}."})
    return folder


def exported(images, work, store="hdf5_packed", **source):
    """The export's folder, provided that there is no warning."""
    form = {"store": store, "encoding": "original", "shard_samples": 5}
    run = InProcess(work, images=images, source=source, export=form)
    assert run.warnings("tables/manifest.parquet") == ""
    return run.export()


def delivered(export):
    """The pixels and labels of the default split and of the other one, in no particular order."""
    splits = []
    for split in (None, list(read_description(export).splits)[1]):
        loader = feedbench.open_loader(export, split=split, size=16, pipeline="resize", workers=1)
        pairs = (pair for batch in loader for pair in zip(*batch, strict=True))
        splits.append(sorted((image.numpy().tobytes(), int(label)) for image, label in pairs))
        loader.close()
    return splits


def verified_baseline(images, work):
    """The name of the source's baseline, once it has passed the study's verification."""
    run = InProcess(work, images=images)
    with chdir(work):
        sample = run.make(plan_sample(run.plan, run.dataset, None).task)
        describe_source(sample, work, 1)
        rows, facts = read_sample(sample)
        name = baseline_for(facts.source.kind)
        engine = load_baseline(name)(
            facts.source, rows, Settings.from_options(5, 2, {"size": 16, "pipeline": "resize"})
        )
        assert all(file.exists() for file in engine.files())
        assert engine.dataset.decode(engine.dataset.read(0)).size == (20, 16)
        engine.dataset.close()
        verified(engine, work)
    return name


def places(listing):
    """Each sample's split and label, in order."""
    return " ".join(f"{row.split}:{row.label}" for row in listing.entries.itertuples())


def advised(text):
    """The settings that a message gives whole, in order, as keys under `source`."""
    found = []
    for pasted, key, value in re.findall(
        r"`source: (.*?)`|[Ss]et source\.([\w.]+) to (\[.*?\]|\{.*?\}|\".*?\"|[-\w]+)", text
    ):
        keys = yaml.safe_load(pasted or value)
        for part in reversed(key.split(".") if key else []):
            keys = {part: keys}
        found.append(keys)
    return found


def following(path, keys):
    """The listing with these keys, read as from a config."""
    return listing_of(path, **SourceConfig(**keys).model_dump(mode="json", exclude_defaults=True))


def matlab(**variables):
    scipy.io.savemat(content := io.BytesIO(), variables)
    return content.getvalue()
