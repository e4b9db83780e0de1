import json

import pytest

from feedbench.errors import UserError
from feedbench.fitting.rank_counts import Layout, predict
from feedbench.studies.network.config import NetworkLog
from feedbench.studies.network.fits import curves_of, fit_timings
from feedbench.studies.network.layers import read_layers
from feedbench.studies.network.logs import read_log
from feedbench.studies.network.presets import preset_curves

OSU = "# OSU MPI Allreduce Latency Test v7.3\n# Size       Avg Latency(us)\n4     10.50\n8     11.25\n16    12.75\n"


def nccl(name="", ratio=1.5, redop="sum", in_place="0", ranks=4):
    """A synthetic log of two nodes."""
    lines = [f"# Collective test starting: {name}"] * bool(name) + ["# nThread 1 nGpus 1 minBytes 1000"]
    lines += [f"#  Rank  {rank} Group  0 Pid 7 on n{rank % 2} device  0 [0x07] Some GPU" for rank in range(ranks)]
    lines.append("#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong")
    lines += [
        f"  {size} {size // 4} float {redop} -1 {time} 4.00 {4 * ratio:.2f} 0 99.0 4.00 {4 * ratio:.2f} {in_place}"
        for size, time in ((1000, 20.5), (2000, 30.5), (4000, 50.5))
    ]
    return "\n".join([*lines, "# Out of bounds values : 0 OK", ""])


@pytest.fixture
def read(tmp_path):
    def read(content, name="timings.log", **entry):
        path, warnings = tmp_path / name, []
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_log(NetworkLog(path=path, **entry), name, 1, warnings.append), " ".join(warnings)

    return read


def series_of(table):
    return table.groupby(["collective", "ranks", "nodes"]).size().to_dict()


def test_nccl_gives_ranks_nodes_and_seconds(read):
    table, warnings = read(nccl("all_reduce_perf") + nccl("all_gather_perf"))
    assert series_of(table) == {("all_reduce", 4, 2): 3, ("all_gather", 4, 2): 3}
    assert table["seconds"].tolist()[:3] == [20.5e-6, 30.5e-6, 50.5e-6]
    assert not warnings


@pytest.mark.parametrize(
    ("ratio", "redop", "name"),
    [(1.5, "sum", "all_reduce"), (0.75, "none", "all_gather"), (0.75, "sum", "reduce_scatter")],
)
def test_an_unnamed_collective_is_known_by_its_bus_bandwidth(read, ratio, redop, name):
    assert series_of(read(nccl("", ratio, redop))[0]) == {(name, 4, 2): 3}


@pytest.mark.parametrize("log", [nccl("", 0.75, "none", "N/A"), nccl("", 1, "sum", "N/A", ranks=2)])
def test_alltoall_and_sendrecv_are_not_taken_for_their_look_alikes(read, log):
    with pytest.raises(UserError, match="does not give the collective"):
        read(log)
    assert set(read(log, collective="AllToAll")[0]["collective"]) == {"alltoall"}


def test_launchers_prefixes_debug_lines_and_windows_encodings_change_nothing(read):
    noisy = nccl().replace("  2000", "n0:7:7 [0] NCCL INFO Connected all rings\n  2000")
    forms = ["".join(prefix + line for line in noisy.splitlines(True)) for prefix in (" 0: ", "[1,0]<stdout>:")]
    for form in (*forms, noisy.replace("\n", "\r\n").encode("utf-16")):
        assert read(form)[0].equals(read(nccl())[0])


@pytest.mark.parametrize(
    "prefix",
    [
        *("[0] ", "gpu-01.example: ", "gpu-01: [1,0]<stdout>:", "[1,mpirank:0,algo-1]<stdout>:"),
        *("2025-03-04T05:06:07.123456789Z ", "[2025-03-04 05:06:07] 0: ", "Tue Mar  4 05:06:07 2025<stdout>:"),
    ],
)
def test_prefixes_of_other_launchers_and_of_log_collectors_change_nothing(read, prefix):
    for log in (nccl(), OSU):
        table, warnings = read("".join(prefix + line for line in log.splitlines(True)), ranks=4, nodes=2)
        assert table.equals(read(log, ranks=4, nodes=2)[0])
        assert not warnings


def test_a_run_that_follows_a_cut_one_keeps_its_own_ranks_and_collective(read):
    for second in (nccl("all_gather_perf", 0.5, ranks=2), nccl("", 0.5, "none", ranks=2)):
        table, warnings = read(nccl().partition(" 50.5")[0] + second)
        assert series_of(table) == {("all_reduce", 4, 2): 2, ("all_gather", 2, 2): 3}
        assert "cut short" in warnings
    for gap in ("", "\n"):
        table, warnings = read(OSU[:-5] + gap + OSU.replace("Allreduce", "Allgather"), ranks=2, nodes=2)
        assert series_of(table) == {("all_reduce", 2, 2): 2, ("all_gather", 2, 2): 3}
        assert "line 5" in warnings


def test_runs_pasted_without_their_first_lines_stay_apart(read):
    first, second = (log.partition("\n")[2] for log in (nccl(), nccl("", 1, ranks=2)))
    assert series_of(read(first + second)[0]) == {("all_reduce", 4, 2): 3, ("all_reduce", 2, 2): 3}
    bare = nccl()[nccl().index("#  size") :]
    assert len(read(bare + bare, ranks=4, collective="all_reduce")[0]) == 6


def test_a_cut_osu_row_is_left_out_whatever_follows_it(read):
    for rest in ("\n", "\nslurmstepd: error: *** JOB 7 CANCELLED ***\n"):
        table, warnings = read(OSU[:-5] + rest, ranks=2, nodes=2)
        assert table["bytes"].tolist() == [4, 8]
        assert "line 5" in warnings


def test_numbers_that_a_job_script_prints_are_no_osu_rows(read):
    assert read(f"2 16\n{OSU}2 16\n", ranks=2, nodes=2)[0]["bytes"].tolist() == [4, 8, 16]


def test_lost_last_rank_lines_do_not_turn_two_nodes_into_fewer_ranks(read):
    log = "".join(line for line in nccl("all_reduce_perf").splitlines(True) if "Rank  3" not in line)
    with pytest.raises(UserError, match="does not give the number of ranks"):
        read(log)
    assert series_of(read(log, ranks=4, nodes=2)[0]) == {("all_reduce", 4, 2): 3}


def test_a_run_whose_column_names_are_garbled_is_not_dropped_silently(read):
    table, warnings = read(nccl() + nccl().replace("#  size", "#  sin0:7:7 [0] NCCL INFO Connected\nze"))
    assert len(table) == 3
    assert "line 11 is left out" in warnings


def test_runs_that_disagree_are_not_pooled_silently(read):
    assert not read(OSU + OSU.replace("10.50", "11.50"), ranks=2, nodes=2)[1]
    assert "lines 1, 6" in read(OSU + OSU.replace(" 1", " 4"), ranks=2, nodes=2)[1]


def test_a_name_with_its_counts_after_their_words_is_not_read_backwards(read):
    table, warnings = read(OSU, "gpus_8_nodes_1.log", ranks=8)
    assert set(table["note"]) == {"the log does not give its nodes"}
    assert "does not give its nodes" in warnings
    assert series_of(read(OSU, "osu_2_nodes_16_ranks_2025.log")[0]) == {("all_reduce", 16, 2): 3}


def test_a_log_cut_anywhere_in_a_row_gives_the_rows_before_it(read):
    log = nccl("all_reduce_perf")
    for end in range(log.index("  4000"), log.index("\n# Out of") - 1):
        table, warnings = read(log[:end])
        assert table["bytes"].tolist() == [1000, 2000]
        assert "cut short" in warnings
    for end in range(OSU.index("16 ") + 1, len(OSU) - 1):
        table, warnings = read(OSU[:end], ranks=2, nodes=2)
        assert table["seconds"].tolist() == [10.5e-6, 11.25e-6]
        assert "line 5" in warnings


def test_rows_with_wrong_results_or_no_bytes_are_left_out_with_a_warning(read):
    table, warnings = read(nccl().replace("20.5 4.00 6.00 0", "20.5 4.00 6.00 12").replace("2000 500", "0 0"))
    assert table["bytes"].tolist() == [4000]
    assert "wrong results" in warnings
    assert "1 row with no bytes" in warnings


def test_osu_takes_its_ranks_from_the_rows_the_config_or_aloud_from_the_name(read):
    prefixed = OSU.replace("\n4 ", "\n6,4 ").replace("\n8 ", "\n6,8 ").replace("\n16", "\n6,16")
    assert series_of(read(prefixed, nodes=3)[0]) == {("all_reduce", 6, 3): 3}
    assert series_of(read(OSU, "4_nodes.log", ranks=16)[0]) == {("all_reduce", 16, 4): 3}
    table, warnings = read(OSU, "4_nodes.log")
    assert series_of(table) == {("all_reduce", 4, 4): 3}
    assert "taken from its name" in warnings
    with pytest.raises(UserError, match=r"does not give the number of ranks.*ranks: 8"):
        read(OSU)


def test_the_size_of_an_osu_all_gather_becomes_the_total(read):
    assert read(OSU.replace("Allreduce", "Allgather"), ranks=4)[0]["bytes"].tolist() == [16, 32, 64]


def test_a_bare_table_is_all_reduce_and_its_predictions_are_assumed(read):
    table, warnings = read("ranks,bytes,seconds\n4,1000,0.002\n4,2000,0.003\n")
    prediction = predict(curves_of(fit_timings(table, None, print)), "all_reduce", Layout(4, 4))
    assert (prediction.cost.time(3000), prediction.basis) == (pytest.approx(0.004), "assumed")
    assert "all_reduce is assumed" in warnings
    assert "does not give its nodes" in warnings


def test_a_table_from_a_spreadsheet(read):
    table, _ = read("Our cluster\nCollective;Ranks;Nodes;Size (B);Time (µs)\nAllReduce;8;2;1024;12,5\n\n", "t.csv")
    assert table.iloc[0].tolist()[1:6] == ["all_reduce", 8, 2, 1024, 12.5e-6]


@pytest.mark.parametrize(
    ("content", "entry", "message"),
    [
        (nccl(), {"ranks": 8}, "says ranks: 8, but the log says 4"),
        (nccl().replace(" time ", " cputime "), {}, "line 6.*without -C"),
        (nccl().replace("Rank  2", "Rank  0").replace("Rank  3", "Rank  1").replace("7 on", "8 on", 2), {}, "MPI=1"),
        (nccl() + OSU, {}, "both nccl-tests and OSU"),
        (OSU.replace("Avg Latency(us)", "Bandwidth (MB/s)"), {}, "line 2: this OSU test gives no latency"),
        ("ranks,size (MB),seconds\n2,8,1\n", {}, "bytes"),
        ("ranks,bytes,time\n2,8,1\n", {}, "time with its unit"),
        ("ranks,bytes,seconds\n2,8,1\n2,16,-1\n", {}, "line 3.*cannot be negative"),
        ("ranks,bytes,seconds\n2.5,8,1\n", {}, "line 2.*whole number"),
        ("ranks,bytes,seconds,collective\n2,8,1,barrier\n", {}, "line 2.*expected a collective"),
        ("ranks,nodes,bytes,seconds\n2,4,8,1\n", {}, "2 ranks on 4 nodes"),
        ("ranks,bytes,seconds,format_version\n2,8,1,9\n", {}, "upgrade feedbench"),
    ],
)
def test_bad_timings_are_refused_with_their_cause(read, content, entry, message):
    with pytest.raises(UserError, match=message):
        read(content, **entry)


@pytest.mark.parametrize(
    ("name", "series", "rows", "most_error"),
    [
        ("nccl_a100_8_ranks", ("all_reduce", 8, 2), 29, 0.10),
        ("nccl_h100_4_ranks", ("all_reduce", 4, 1), 10, 0.06),
        ("nccl_h100_10_ranks", ("all_gather", 10, 10), 10, 0.06),
        ("nccl_h100_cut_short", ("alltoall", 2, 2), 10, 0.06),
        *((f"osu_allreduce_{count}_nodes", ("all_reduce", count, count), 266, 0.06) for count in (2, 4, 8)),
    ],
)
def test_real_logs_load_unedited_and_fit(real_data, name, series, rows, most_error):
    warnings = []
    table = read_log(NetworkLog(path=real_data / f"network-logs/{name}.log"), name, 1, warnings.append)
    fit = fit_timings(table, None, warnings.append).query("collective == @series[0]").iloc[0]
    assert series_of(table)[series] == rows
    assert fit["cv_error"] <= most_error
    assert ("cut short" in " ".join(warnings)) == ("cut_short" in name)
    assert (fit["line_cv_error"] > 2.5) == ("a100" in name)


@pytest.mark.parametrize(
    ("preset", "collective", "ranks", "size", "seconds"),
    [
        ("1gbe", "all_gather", 2, 1e5, 0.0026),
        ("1gbe", "all_gather", 4, 2**20 - 1, 0.016331475),
        ("1gbe", "all_gather", 4, 2**20, 0.0133594624),
        ("1gbe", "all_reduce", 8, 1e7, 0.08968),
        ("1gbe", "all_gather", 16, 1e7, 0.1721),
        ("1gbe", "all_gather", 16, 0, 0),
        ("10gbe", "all_reduce", 1, 1e6, 0),
        ("10gbe", "all_reduce", 2, 1e6, 72e-6),
        ("10gbe", "all_gather", 16, 1e6, 340e-6),
        ("10gbe-allreduce", "all_reduce", 8, 1e6, 1.3801e-3),
        ("10gbe-allreduce", "all_reduce", 16, 1e6, 1.6477e-3),
    ],
)
def test_presets_worked_by_hand_also_after_their_table(read, preset, collective, ranks, size, seconds):
    from_table = curves_of(fit_timings(read(nccl())[0][:0], preset, print))
    for curves in (preset_curves(preset), from_table):
        assert predict(curves, collective, Layout(ranks, ranks)).cost.time(size) == pytest.approx(seconds)


def layers_from(tmp_path, content, forward_s=None):
    (tmp_path / "layers.csv").write_text(content)
    warnings = []
    return read_layers(tmp_path / "layers.csv", forward_s, warnings.append), warnings


def test_layers_in_forward_order_are_ready_last_first(tmp_path):
    layers, warnings = layers_from(tmp_path, "Layer,Params,Backward (ms)\nconv,10,3\nbias,0,0\nfc,20,1\n")
    assert layers.names == ["fc", "bias", "conv"]
    assert layers.step.bytes.tolist() == [80, 0, 40]
    assert layers.step.ready_s == pytest.approx([0.001, 0.001, 0.004])
    assert layers.step.forward_s == pytest.approx(0.002)
    assert "half the backward pass is assumed" in warnings[0]


def test_forward_times_are_per_layer_beside_backward_times_and_whole_beside_ready_times(tmp_path):
    assert layers_from(tmp_path, "bytes,backward_s,forward_s\n8,1,2\n8,1,2\n")[0].step.forward_s == 4
    assert layers_from(tmp_path, "bytes,ready_s,forward_s\n8,2,2\n8,1,2\n")[0].step.forward_s == 2
    assert layers_from(tmp_path, "bytes,ready_s,forward_s\n8,2,2\n8,1,2\n", forward_s=0)[0].step.forward_s == 0


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name,backward_s\na,1\n", "size of each gradient"),
        ("name,bytes,backward_s\na,8,1\nTotal,8,1\n", "line 3.*row of totals"),
        ("bytes,backward\n8,1\n", "times with their unit"),
        ("bytes,backward_s\n8,0\n", "every time is 0"),
        ("bytes,backward_s\n-8,1\n", "line 2.*whole number"),
        ("bytes,ready_s,forward_s\n8,1,1\n8,2,3\n", "line 3.*same value in every row"),
        pytest.param("bytes,backward_s\n" + "8,1\n" * 20_001, "limit is 20,000", id="too many"),
    ],
)
def test_bad_layers_are_refused_with_their_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        layers_from(tmp_path, content)


def test_osu_rows_that_failed_validation_are_left_out(read):
    table, warnings = read(OSU.replace("10.50", "10.50  Pass").replace("11.25", "11.25  Fail"), ranks=4, nodes=2)
    assert table["bytes"].tolist() == [4, 16]
    assert "line 4: left out, since OSU's validation says Fail" in warnings


def nccl_json(time="time"):
    """Synthetic: two processes on two nodes drive four GPUs each, and the last result is wrong."""
    devices = [{"rank": rank, "group": 0, "hostname": f"n{rank}", "device_info": "Some GPU"} for rank in (0, 4)]
    results = [
        {"size": size, "out_of_place": {time: size / 50, "nwrong": None}, "in_place": {time: 99, "nwrong": wrong}}
        for size, wrong in ((1000, 0), (2000, 0), (4000, 7))
    ]
    config = {"nthreads": 1, "ngpus": 4, "devices": devices}
    return json.dumps({"args": ["./build/all_gather_perf", "-J"], "config": config, "results": results})


def test_the_json_of_nccl_tests_gives_what_its_text_does(read):
    table, warnings = read(nccl_json())
    assert series_of(table) == {("all_gather", 8, 2): 2}
    assert table[["bytes", "seconds"]].values.tolist() == [[1000, 20e-6], [2000, 40e-6]]
    assert "left out 1 result, since nccl-tests found wrong values" in warnings
    with pytest.raises(UserError, match="cut short or damaged"):
        read(nccl_json()[:-30])
    with pytest.raises(UserError, match="without -C 1"):
        read(nccl_json("cpu_time"))
