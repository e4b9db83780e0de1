"""Writes the layouts, opens them with the stock libraries, and reads them by every pattern."""

from dataclasses import replace
from itertools import count, product

import h5py
import hdf5plugin
import numpy as np
import pytest
import tables

from feedbench.errors import UserError
from feedbench.studies.layouts import passes
from feedbench.studies.layouts.choices import CODECS, LAYOUTS, LIBRARIES, PATTERNS, FileForm, applies
from feedbench.studies.layouts.existing import inspect
from feedbench.studies.layouts.libraries import load_library
from feedbench.studies.layouts.passes import Reader, Trial, chunk_cache_bytes
from feedbench.studies.layouts.patterns import prepare
from feedbench.studies.layouts.rounds import Repeats, going_on, read_in_turns
from feedbench.studies.layouts.writing import write_file

X = np.random.default_rng(0).integers(0, 4, (12, 16, 16), np.uint8)
Y = np.arange(100, 112)
NODES = {
    "single_array": {"/raw/input": X, "/raw/output": Y},
    "node_per_sample": {
        **{f"/raw/input/m_{i}_0": X[i] for i in range(12)},
        **{f"/raw/output/t_{i}_0": Y[i] for i in range(12)},
    },
    "group_per_sample": {
        **{f"/raw/input/example{i}/m_{i}_0": X[i] for i in range(12)},
        **{f"/raw/output/target{i}/t_{i}_0": Y[i] for i in range(12)},
    },
}
FILES = list(product(LIBRARIES, LAYOUTS))


@pytest.fixture
def ticking(monkeypatch):
    """A clock that advances by one second at each look."""
    monkeypatch.setattr(passes, "perf_counter", count().__next__)


def trial_of(folder, form, arrays=X, labels=Y, **options):
    """Writes these arrays and labels, and expects X and Y."""
    write_file(folder / "file.h5", form, arrays, labels)
    np.save(folder / "arrays.npy", X)
    np.save(folder / "labels.npy", Y)
    patterns = [pattern for pattern in PATTERNS if applies(pattern, form.layout)]
    contents = inspect(folder / "file.h5")[0]
    return Trial(folder / "file.h5", form.library, contents, folder, patterns, **{"seconds": 60, **options})


def stock_file(path, nodes, **options):
    with h5py.File(path, "w") as file:
        for name, values in nodes.items():
            file.create_dataset(name, data=values, **(options if name.startswith("/raw/input") else {}))
    return path


@pytest.mark.parametrize("attributes", [True, False])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_stock_pytables_finds_the_documented_nodes(tmp_path, layout, attributes):
    write_file(tmp_path / "file.h5", FileForm("pytables", layout, "zlib", 9, attributes=attributes), X, Y)
    with tables.open_file(tmp_path / "file.h5") as file:
        found = {node._v_pathname: node.read().tolist() for node in file.walk_nodes("/", "Leaf")}
        assert ("CLASS" in file.root.raw.input._v_attrs) == attributes
    assert found == {name: values.tolist() for name, values in NODES[layout].items()}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_stock_h5py_finds_the_documented_nodes(tmp_path, layout):
    write_file(tmp_path / "file.h5", FileForm("h5py", layout, "lzf"), X, Y)
    with h5py.File(tmp_path / "file.h5") as file:
        names = []
        file.visit(names.append)
        found = {f"/{name}": file[name][()].tolist() for name in names if isinstance(file[name], h5py.Dataset)}
    assert found == {name: values.tolist() for name, values in NODES[layout].items()}


@pytest.mark.parametrize(("library", "codec"), [(name, codec) for name in LIBRARIES for codec in CODECS[name][1:]])
def test_each_codec_is_applied_at_its_level_and_chunking(tmp_path, library, codec):
    level, path = None if codec == "lzf" else 9, tmp_path / "file.h5"
    arrays = np.repeat(X, 50, axis=0)
    write_file(path, FileForm(library, "single_array", codec, level, 50), arrays, np.arange(600))
    with h5py.File(path) as file:
        assert file["raw/input"].chunks == (50, 16, 16)
        assert file["raw/input"].id.get_storage_size() < arrays.nbytes / 2
        assert np.array_equal(file["raw/input"], arrays)
    if codec != "lzf":
        with tables.open_file(path) as file:
            filters = file.root.raw.input.filters
        assert (filters.complib.removesuffix(":blosclz"), filters.complevel) == (codec.replace("gzip", "zlib"), 9)
    contents = inspect(path)[0]
    assert (contents.codec, contents.level, contents.chunk_rows) == (codec.replace("zlib", "gzip"), level, 50)


def test_a_codec_missing_from_the_build_is_not_replaced_by_another(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "which_lib_version", lambda _: None)
    with pytest.raises(UserError, match="this build of PyTables lacks bzip2"):
        write_file(tmp_path / "file.h5", FileForm("pytables", "single_array", "bzip2", 9), X, Y)


@pytest.mark.parametrize(("library", "layout"), FILES)
def test_every_pattern_delivers_every_sample(tmp_path, library, layout):
    trial = trial_of(tmp_path, FileForm(library, layout, "blosc", 5, 5))
    assert [Reader(trial).read(pattern).samples for pattern in trial.patterns] == [12] * len(trial.patterns)


@pytest.mark.parametrize(("library", "layout"), FILES)
def test_two_swapped_labels_are_caught_by_every_pattern_though_their_sum_is_right(tmp_path, library, layout):
    swapped = Y.copy()
    swapped[[3, 7]] = Y[[7, 3]]
    trial = trial_of(tmp_path, FileForm(library, layout), labels=swapped)
    for pattern in trial.patterns:
        with pytest.raises(UserError, match=r"sample [37] came with another label"):
            Reader(trial).read(pattern)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")
def test_one_changed_pixel_becomes_a_row_without_a_rate(tmp_path, ticking):
    changed = X.copy()
    changed[5, 15, 15] += 1
    trial = trial_of(tmp_path, FileForm("h5py", "single_array"), changed)
    ((_, rows, _),) = read_in_turns([trial], [["warm"]], Repeats(3, 3, 60))
    assert [row["status"] for row in rows] == ["wrong data: sample 5 came with another array"] * 6
    assert not any("samples_per_s" in row for row in rows)


def test_a_file_that_ends_early_is_caught(tmp_path):
    trial = trial_of(tmp_path, FileForm("h5py", "node_per_sample"))
    write_file(trial.path, FileForm("h5py", "node_per_sample"), X[:9], Y[:9])
    with pytest.raises(UserError, match="ended after 9 of 12"):
        Reader(trial).read("walk")


def test_random_patterns_share_one_seeded_order(tmp_path):
    orders = set()
    for (library, layout), pattern in product(FILES, ("random", "random_path")):
        trial, labels = trial_of(tmp_path, FileForm(library, layout), seed=4), []
        reader = Reader(trial)
        with reader.library.open(trial.path, 2**20) as file:
            reading = prepare(reader.library, file, trial.contents, pattern, reader.shuffled)
            reading.run(lambda _, array, label, labels=labels: labels.append(int(label)))
        orders.add(tuple(labels))
    assert orders == {tuple(100 + np.random.default_rng(4).permutation(12))}


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_slow_pattern_stops_at_the_limit_and_reports_what_it_read(tmp_path, ticking, library):
    trial = trial_of(tmp_path, FileForm(library, "group_per_sample"), seconds=3.5)
    for pattern in trial.patterns:
        row = Reader(trial).repeat(pattern, "warm")
        # The first sample starts the clock, the fourth after it is late, and stopping takes one more tick.
        assert (row["samples"], row["samples_per_s"], row["open_s"]) == (5, 4 / 5, 2)


def test_reading_in_order_stops_at_the_end_of_a_chunk(tmp_path, ticking):
    reader = Reader(trial_of(tmp_path, FileForm("h5py", "single_array", "gzip", 1, 6), seconds=3.5))
    assert (reader.read("sequential").samples, reader.read("random").samples) == (6, 4)


def test_whole_reads_only_what_fits_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(passes, "KEPT_BYTES", 4 * (256 + 8))
    monkeypatch.setattr("feedbench.studies.layouts.patterns.BUFFER_BYTES", 1)
    reader = Reader(trial_of(tmp_path, FileForm("h5py", "single_array")))
    reader.fit_whole()
    assert reader.read("whole").samples == 4


def turns_at(*rates, open_s=0):
    return [{"status": "ok", "open_s": open_s, "samples_per_s": rate, "timed_s": 1} for rate in rates]


def test_a_pattern_that_is_slow_to_open_is_not_repeated():
    turns = {(0, "walk"): turns_at(5, open_s=2)}
    assert [len(going_on(Repeats(3, 3, limit), turns)) for limit in (0.9, 1.1)] == [0, 1]


def test_only_files_that_may_be_the_fastest_get_more_turns():
    rates = [(100, 101, 99), (90, 110, 95), (80, 81, 79), (100, 100, 99), (1, 40, 2), (10, 90, 20)]
    turns = {(place, "random"): turns_at(*own) for place, own in enumerate(rates)}
    assert going_on(Repeats(3, 6, 1), turns) == {(0, "random"), (1, "random"), (5, "random")}
    assert going_on(Repeats(3, 3, 1), turns) == set()


def test_each_cold_pass_follows_an_eviction(tmp_path, monkeypatch, ticking):
    events, read = [], Reader.read
    monkeypatch.setattr(passes.page_cache, "evict", lambda _: events.append("evict") or len(events) < 4)
    monkeypatch.setattr(Reader, "read", lambda *arguments: events.append("read") or read(*arguments))
    with pytest.raises(UserError, match="stayed in the page cache"):
        Reader(trial_of(tmp_path, FileForm("h5py", "single_array"), seconds=1000)).repeat("random", "cold")
    assert events == ["evict", "read", "evict", "read", "evict"]


def test_the_chunk_cache_shrinks_with_the_sample_but_holds_one_row_of_chunks(tmp_path):
    contents = replace(trial_of(tmp_path, FileForm("h5py", "single_array")).contents, chunks=[3, 10, 8])
    sizes = [chunk_cache_bytes(replace(contents, share=share), 10_000) for share in (1, 0.5, 0)]
    assert sizes == [10_000, 5000, 3 * 20 * 16]
    with load_library("h5py").open(tmp_path / "file.h5", 960) as file:
        assert file.id.get_access_plist().get_cache()[2] == 960


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_users_file_may_count_from_one_and_hold_nan(tmp_path, library):
    nodes = {f"/raw/input/m_{i}_0": X[i] for i in range(1, 12)}
    nodes |= {f"/raw/output/t_{i}_0": [i, np.nan] for i in range(1, 12)}
    path = stock_file(tmp_path / "own.h5", nodes, **hdf5plugin.Blosc("zstd", 3))
    contents, labels = inspect(path)
    assert (contents.layout, contents.codec, contents.level, contents.count) == ("node_per_sample", "blosc:zstd", 3, 11)
    np.save(tmp_path / "labels.npy", labels)
    reader = Reader(Trial(path, library, contents, tmp_path, [], seconds=60))
    assert [reader.read(pattern).samples for pattern in ("iterate", "walk", "random", "random_path")] == [11] * 4


def without(nodes, *names):
    return {name: values for name, values in nodes.items() if name not in names}


PER_NODE = NODES["node_per_sample"]
REFUSED = {
    "12 arrays and 11 labels": {"/raw/input": X, "/raw/output": Y[:11]},
    "11 arrays and 12 labels": without(PER_NODE, "/raw/input/m_4_0"),
    r"ragged: /raw/input/m_4_0 is \(2, 16\)": PER_NODE | {"/raw/input/m_4_0": X[4, :2]},
    "no array at /raw/output/t_4_0": without(PER_NODE, "/raw/output/t_4_0") | {"/raw/output/t_40_0": 1},
    "/raw/input/cat is not named like m_0_0": {"/raw/input/cat": X[0], "/raw/output/cat": 1},
    r"no /raw/input \(its root holds images\)": {"images": X},
    "of variable length": {"/raw/input": np.array([X[0, 0], X[0, 0, :2]], h5py.vlen_dtype("u1")), "/raw/output": Y[:2]},
    "output holds text of variable length": {"/raw/input": X[:2], "/raw/output": ["cat", "dog"]},
    "holds no samples": {"/raw/input": X[:0], "/raw/output": Y[:0]},
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_users_file_in_no_layout_is_refused_with_the_cause(tmp_path, message):
    with pytest.raises(UserError, match=message):
        inspect(stock_file(tmp_path / "own.h5", REFUSED[message]))


@pytest.mark.parametrize("way", ["link", "virtual", "external", "unwritten"])
def test_a_file_that_does_not_hold_its_data_is_refused(tmp_path, way):
    other = str(stock_file(tmp_path / "other.h5", NODES["single_array"]))
    with h5py.File(tmp_path / "own.h5", "w") as file:
        file["raw/output"] = Y
        if way == "link":
            file["raw/input"] = h5py.ExternalLink(other, "raw/input")
        elif way == "virtual":
            layout = h5py.VirtualLayout(X.shape, X.dtype)
            layout[:] = h5py.VirtualSource(other, "raw/input", X.shape)
            file.create_virtual_dataset("raw/input", layout)
        else:
            file.create_dataset("raw/input", X.shape, X.dtype, external=other if way == "external" else None)
    with pytest.raises(UserError, match="never written" if way == "unwritten" else "data in another file"):
        inspect(tmp_path / "own.h5")


@pytest.mark.parametrize(("kept", "message"), [(4, "is not an HDF5 file"), (-100, "cannot be read.*truncated")])
def test_a_file_cut_short_is_refused(tmp_path, kept, message):
    path = stock_file(tmp_path / "own.h5", NODES["single_array"])
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(UserError, match=message):
        inspect(path)
