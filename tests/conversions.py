"""Converts a source without the workflow, for the tests of stores and engines."""

import numpy as np

from feedbench.digests import library_version
from feedbench.loading.encoding_names import parse_encoding
from feedbench.loading.engines import ENGINES, store_engines
from feedbench.loading.engines.choice import make_engine
from feedbench.loading.engines.protocol import Settings
from feedbench.loading.extras import EXTRAS
from feedbench.loading.pictures.formats import BrokenImageError
from feedbench.loading.recipes.views import INTERPOLATIONS, View
from feedbench.loading.samples.export import ExportSamples
from feedbench.loading.stores import STORES
from feedbench.loading.stores.dataset import Description
from feedbench.preparing.encoding.parts import write_part
from feedbench.preparing.encoding.references import PIPELINES, reference_of, write_references
from feedbench.preparing.encoding.settings import WriteOptions
from feedbench.preparing.encoding.shard_writer import ShardWriter
from feedbench.preparing.sources.pictures import map_pictures
from feedbench.preparing.sources.protocol import Source, kind_of, list_entries
from feedbench.studies.loaders.verification import verify


def readable_rows(images):
    source = Source(kind_of(images), str(images), 10**8)
    listing = list_entries(source)
    rows = listing.entries.assign(index=np.arange(len(listing.entries)))
    good = [not isinstance(each, BrokenImageError) for each in map_pictures(source, rows, lambda *_: None)]
    return source, rows[good], listing.classes


def encode(images, encoding, folder):
    """Writes the part and its references, and returns the classes."""
    source, rows, classes = readable_rows(images)
    folder.mkdir(parents=True)

    def inspect(index, _, made):
        return reference_of(made.stored_pixels(), index)

    write_references(
        folder, rows, list(write_part(source, rows, parse_encoding(encoding), 0, folder / "part", 1, inspect))
    )
    return classes


def pack(folder, store, classes, shard_samples=10, options=None, encoding="original"):
    writer, shards = ShardWriter(store, [folder / "part"], classes, WriteOptions(**options or {})), []
    while writer.samples_left:
        count = writer.samples_left if STORES[store].one_file else shard_samples
        shards.append(writer.write(folder, "train", f"train-{len(shards):05d}", count))
    Description(store, encoding, classes, {"train": shards}).write(folder)
    return folder


def convert(images, store, encoding, folder, **options):
    return pack(folder, store, encode(images, encoding, folder), encoding=encoding, **options)


def engine_of(folder, name, batch_size=5, workers=2, hdf5=None, **settings):
    return make_engine(
        name, ExportSamples(folder, options=hdf5), Settings.from_options(batch_size, workers, {"size": 32, **settings})
    )


def verified(engine, references):
    """The shuffle quality, if the engine passes."""
    (recipe,) = engine.settings.recipes
    pipeline = next(
        name
        for name in PIPELINES
        for kind in INTERPOLATIONS
        if View(recipe.size, name, interpolation=kind).recipe() == recipe
    )
    check = verify(engine.epoch(0), [references], pipeline, recipe.size[0])
    try:
        while True:
            next(check)
    except StopIteration as end:
        return end.value
    finally:
        engine.stop()


def engines_of(store):
    """The engines that every environment can test, and FFCV if it is installed. tests/extras/ has the others."""
    kinds = {name: ENGINES[name] for name in store_engines(store)}
    plain = [name for name, kind in kinds.items() if store in EXTRAS or not set(kind.requires) & set(EXTRAS)]
    return [name for name in plain if all(map(library_version, kinds[name].requires))]
