import pytest
from in_process import InProcess


def run_on(folder, column, times, **keys):
    rows = "".join(f"{index},1,{time},кот,a{index}\n" for index, time in enumerate(times))
    (folder / "clicks.csv").write_text(f"index,selected,{column},worker_id,assignment_id\n{rows}", "cp1251")
    rules = {"columns": {"estimateTime": column}, "min_time_ms": 1001, **keys}
    return InProcess(folder, annotations="clicks.csv", text_encoding="cp1251", filter=rules)


@pytest.mark.parametrize(
    ("column", "times", "keys"),
    [
        ("WorkTimeInSeconds", (1, 1.001, -1), {}),
        ("Duration (s)", (1, 1.001, -1), {}),
        ("hover", (1, 1.001, -1), {"time_unit": "s"}),
        ("TimeInMilliSeconds", (1000, 1001, -1), {}),
        ("hovers", (1000, 1001, -1), {}),
        ("seconds", (1000, 1001, -1), {"time_unit": "ms"}),
    ],
)
def test_times_follow_the_key_or_else_their_columns_name(tmp_path, column, times, keys):
    run = run_on(tmp_path, column, times, **keys)
    assert run.indices("not_selected.npy") == [0, 2]
    assert run.table("workers.csv")[["worker_id", "time_median_ms"]].values.tolist() == [["кот", 1000.5]]
    assert not run.warnings("writer_statistics.csv")


def test_times_too_short_for_milliseconds_get_a_warning_that_names_the_key(tmp_path):
    assert "set filter.time_unit to s" in run_on(tmp_path, "hover", (12, 9)).warnings("writer_statistics.csv")
    assert not run_on(tmp_path, "hover", (12, 9), time_unit="ms").warnings("writer_statistics.csv")
