import pytest

from feedbench.presenting.figures.layouts import fig_compression, fig_layouts
from feedbench.studies.layouts.ranking import choose
from feedbench.studies.layouts.summary import advice, cautions, combine_repeats
from feedbench.tables.results import write_table


def repeats(codec, size, pattern, *rates, **changes):
    row = {
        **{"library": "h5py", "layout": "single_array", "codec": codec, "level": None, "chunk_rows": "auto"},
        **{"chunk_shape": "contiguous", "chunk_cache_bytes": 1, "data": "ten samples", "file_samples": 10},
        **{"data_bytes": 1000, "file_bytes": size, "own_file": False, "file": codec, "cpu": "a", "file_system": "xfs"},
        **{"pattern": pattern, "page_cache": "warm", "cpu_share": 1, "status": "ok", **changes},
    }
    return [{**row, "samples": 10, "samples_per_s": rate, "timed_s": 1, "open_s": 0.1} for rate in rates] or [row]


ROWS = [
    *repeats("none", 1000, "random", 990, 1000, 1010),
    *repeats("none", 1000, "sequential", 2000, 2000, 2000),
    *repeats("none", 1000, "buffered", 9000, 9000, 9000),
    *repeats("blosc", 990, "random", 970, 985, 1005),
    *repeats("lzf", 600, "random", 400, 400, 400),
    *repeats("gzip", 500, "random", 10, 10, 10),
    *repeats("gzip", 500, "iterate", 100, 100, 100),
    *repeats("lzf", 600, "random", 90, 90, 90, page_cache="cold"),
    *repeats("none", 1000, "random", 50, 50, 50, page_cache="cold"),
]


def test_a_rate_is_all_samples_over_all_the_time_so_that_a_stall_counts():
    stalled = repeats("gzip", 500, "whole", 40, 40, 5)
    stalled[-1]["timed_s"] = 4
    row = combine_repeats(stalled).iloc[0]
    assert (row["samples_per_s"], row["bytes_per_s"]) == pytest.approx((100 / 6, 10_000 / 6))
    assert (row["repeats"], row["complete"], row["unstable"]) == (3, True, True)


def test_advice_names_the_fastest_its_ties_a_compact_file_and_the_cold_winner():
    assert advice(choose(combine_repeats(ROWS))) == [
        "HDF5 layouts for ten samples, with a warm page cache:",
        "To read it in order: h5py single_array, no codec, read by `buffered`: 9,000 samples/s, 1 kB on disk "
        "(100% of the data).",
        "To read it at random: h5py single_array, no codec, read by `random`: 1,000 samples/s, 1 kB on disk "
        "(100% of the data). Tied with 1 other file. To save disk: h5py single_array, lzf, read by `random`: "
        "400 samples/s, 600 B on disk (60% of the data). Cold: h5py single_array, lzf leads at 90 samples/s.",
    ]


def test_a_small_lead_is_a_tie_unless_the_files_took_turns():
    rows = [
        row
        for codec, rate in (("none", 100), ("lzf", 85), ("gzip", 75))
        for row in repeats(codec, 9, "whole", rate, rate)
    ]
    assert choose(combine_repeats(rows))["tied_with"].tolist() == ["h5py single_array, lzf"]
    assert choose(combine_repeats([row | {"side_by_side": "a"} for row in rows]))["tied_with"].tolist() == [""]


def test_a_file_that_once_gave_wrong_data_cannot_win():
    wrong = repeats("blosc2", 100, "random", 1e6) + repeats("blosc2", 100, "random", status="wrong data: sample 3")
    table = combine_repeats(ROWS + wrong)
    assert not choose(table)["description"].str.contains("blosc2").any()
    assert cautions(table) == ["1 layout measurement of h5py single_array, blosc2: wrong data: sample 3."]


def test_files_of_other_data_are_ranked_apart():
    choices = choose(combine_repeats(ROWS + repeats("bzip2", 9, "random", 1e6, data="tiny samples")))
    assert choices.groupby("data")["samples_per_s"].max().round().to_dict() == {"ten samples": 9e3, "tiny samples": 1e6}


def test_data_that_fits_the_chunk_cache_is_a_warning():
    (note,) = cautions(combine_repeats(repeats("gzip", 500, "random", 5, 5, chunk_cache_bytes=2000)))
    assert "chunk cache holds over half of the data" in note


def test_figures_state_the_finding_or_why_there_is_none(tmp_path):
    path = tmp_path / "layouts.csv"
    failed = repeats("blosc2", None, "whole", status="not written: out of memory")
    write_table(combine_repeats(ROWS + failed), path)
    assert fig_layouts(path).get_label().endswith("with h5py single_array, no codec; the slowest file gives 10")
    assert "gzip) takes 50% of the data's size, and keeps 1% of the best" in fig_compression(path).get_label()
    table = combine_repeats(failed)
    write_table(table, path)
    assert advice(choose(table)) == []
    assert all(
        draw(path).get_label().startswith("No layout could be measured") for draw in (fig_layouts, fig_compression)
    )


def test_waiting_for_a_core_is_a_warning_and_waiting_for_the_disk_is_not():
    assert cautions(combine_repeats(repeats("none", 500, "random", 5, 5, cpu_share=0.5, page_cache="cold"))) == []
    (note,) = cautions(combine_repeats(repeats("none", 500, "random", 5, 5, cpu_share=0.5)))
    assert "machine was busy during 1 layout measurement" in note


@pytest.mark.parametrize(("rates", "warns"), [((1, 2, 1.5), False), ((5, 20, 100), True)])
def test_noise_is_a_warning_only_where_it_hides_which_file_is_faster(rates, warns):
    rows = repeats("none", 500, "random", 100, 150, 70) + repeats("lzf", 500, "random", *rates)
    notes = cautions(combine_repeats([row | {"side_by_side": "a"} for row in rows]))
    assert ["For random reading, the repeats vary" in note for note in notes] == [True] * warns
