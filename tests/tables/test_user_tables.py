import csv
import gzip
import io
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from feedbench.errors import UserError
from feedbench.tables import user_text
from feedbench.tables.results import read_table, write_table
from feedbench.tables.user import read_user_table

COLUMNS = {"worker_id": ["writer"], "time": ["duration"], "ok": []}
PLAIN = "worker_id,time,ok\n0012345678,12.5,true\n1234E56789,-1,False\nJosé,3000,1\n"
RECORDS = [
    {"worker_id": "0012345678", "time": 12.5, "ok": True},
    {"worker_id": "1234E56789", "time": -1, "ok": False},
    {"worker_id": "José", "time": 3000, "ok": True},
]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
SEMICOLONS = PLAIN.replace(",", ";")
SAVED = {
    "plain": PLAIN.encode(),
    "semicolons": SEMICOLONS.encode(),
    "decimal commas": SEMICOLONS.replace("12.5", "12,5").replace("3000", "3.000").encode(),
    "spaces between thousands": SEMICOLONS.replace("3000", "3\xa0000").replace("-1", "−1").encode(),
    "thousands commas": PLAIN.replace("3000", '"3,000"').encode(),
    "tabs": PLAIN.replace(",", "\t").encode(),
    "bars": PLAIN.replace(",", " | ").encode(),
    "aligned by spaces": ("# " + PLAIN.replace(",", "   ")).encode(),
    "byte-order mark": PLAIN.encode("utf-8-sig"),
    "utf-16": PLAIN.encode("utf-16"),
    "utf-16 without a mark": PLAIN.encode("utf-16-be"),
    "cp1252": PLAIN.encode("cp1252"),
    "windows line ends": PLAIN.replace("\n", "\r\n").encode(),
    "old mac line ends": PLAIN.replace("\n", "\r").encode(),
    "other names": PLAIN.replace("worker_id,time,ok", "Worker ID, DURATION ,Ok").encode(),
    "empty rows": PLAIN.replace("\n", "\n\n,,\n").encode(),
    "lines of spaces": PLAIN.replace("\n", "\n  \n").encode(),
    "title": f"Time report, March\nsep=;\n\n{SEMICOLONS}".encode(),
    "a wrapped name": PLAIN.replace("worker_id", '"Worker\nID"').encode(),
    "a wrapped last name": PLAIN.replace("\n", ",x\n").replace("ok,x", 'ok,"my\nnotes"').encode(),
    "a title with a quote": f'"Prints of 12 inches\n{PLAIN}'.encode(),
    "comments": PLAIN.replace("José", "# late entry\nJosé").encode(),
    "joined files": PLAIN.replace("José", "\ufeffworker_id,time,ok\nJosé").encode(),
    "trailing separators": PLAIN.replace("\n", ",\n").replace("ok,", "ok").encode(),
    "gzip": gzip.compress(PLAIN.encode()),
    "json lines": f"// exported\n{LINES}\n".encode(),
    "json array": json.dumps(RECORDS, indent=2).encode("utf-16"),
    "parquet": pd.DataFrame(RECORDS).astype({"worker_id": "category"}).to_parquet(),
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "table.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_user_table(tmp_path / "table.csv", COLUMNS, ["time"], **options)

    return read


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(read, form):
    table = read(SAVED[form])
    assert table.text("worker_id").tolist() == ["0012345678", "1234E56789", "José"]
    assert table.numbers("time").tolist() == [12.5, -1, 3000]
    assert table.booleans("ok").tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("time,ok\n1,1\n\n\n2,maybe\n", 'line 5: "ok" is "maybe"; expected true/false or 1/0'),
        ('Title\nnote,Time,ok\n"two\nlines",1,1\nx,5 ms,1\n', 'line 5: "Time" is "5 ms"; expected a plain number'),
        ('time,ok,"my\nnotes"\n1,1,x\n2,maybe,x\n', 'line 4: "ok" is "maybe"'),
        ("time,ok\n1,1\n,1\n", 'line 3: "time" is empty; expected a number'),
        ("time,ok\ninf,1\n", 'line 2: "time" is "inf"; expected a finite'),
        ("time;ok\n12;1\n1.234;1\n", 'line 3: "time" is "1.234"; the mark could be a decimal or a thousands'),
        ('time,ok\n12,1\n"1,234",1\n', 'line 3: "time" is "1,234"; the mark could be a decimal or a thousands'),
        ("time;ok\n1.5;1\n2,5;1\n", "line 3: .* mixes decimal points and decimal commas"),
        ("time,ok\n1,1\n2,5,1\n", "line 3: the header has 2 columns and this row has 3"),
        ("time,ok\n1,1\n2", "line 3: the header has 2 columns and this row has 1"),
        ('time,ok\n1,"1\n2,1\n', "line 2: the quotes do not pair up"),
        ("time,Time,ok\n1,2,1\n", '"time" and "Time" could both be'),
        ("tim,okay\n1,1\n", 'line 1: no column is named "time" or "duration" among "tim", "okay"'),
        ("time,ok\n", "no rows"),
        ("\n \n", "the file is empty"),
        (b"PK\x03\x04....", "save the table as CSV"),
        (bytes(range(256)), "not a table"),
        ("время,ok\n1,1\n".encode("cp1251"), "no column is named.*read as cp1252.*text_encoding"),
        (SAVED["gzip"][:-9], "cut short"),
        (SAVED["parquet"][:-9], "Parquet file is damaged"),
        (LINES[:-9], "line 3: not valid JSON"),
        (json.dumps(RECORDS)[:-1], "never ends"),
        ('{"time": 1, "ok": 1}\n\n{"time": [1, 2], "ok": 1}', 'line 3: "time" holds several values'),
        (pd.DataFrame({"time": [1, 2], "ok": [1, 2]}).to_parquet(), 'row 2: "ok" is "2"'),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "bytes",
)
def test_a_doubtful_table_is_refused_with_its_place_and_cause(read, content, message):
    def read_all():
        table = read(content)
        return table.numbers("time"), table.booleans("ok")

    with pytest.raises(UserError, match=rf"table\.csv.*{message}"):
        read_all()


@pytest.mark.parametrize(("name", "encoding"), [("кошка", "cp1251"), ("猫", "shift_jis"), ("café", "mac_roman")])
def test_text_that_is_not_unicode_is_read_as_the_key_says_and_never_guessed_in_silence(read, name, encoding):
    text = f"time,worker_id\n1,a\n2,{name}\n"
    (warning,) = read(text.encode(encoding)).warnings
    assert "line 3: this is not Unicode, so the file is read as cp1252" in warning
    assert "text_encoding" in warning
    for saved in (encoding, "utf-8", "utf-16", "utf-32"):
        table = read(text.encode(saved), encoding=encoding)
        assert (table.text("worker_id").tolist(), table.warnings) == (["a", name], [])
    with pytest.raises(UserError, match="line 3: this is not valid ascii; check text_encoding"):
        read(text.encode(encoding), encoding="ascii")


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("my dir/a b.jpg 3\nc.v1.png 4\n", ["3", "4"]),
        ("# train\n\nmy dir/a b.jpg  3 0.5 1\nc.v1.png 4 0.1 0\n", ["3", "4"]),
        ("my dir/a b.jpg sea lion\nc.v1.png image\n", ["sea lion", "image"]),
        ("my dir/a b.jpg,3\nc.v1.png,image\n", ["3", "image"]),
        ("my dir/a b.jpg\t3\nc.v1.png\t4", ["3", "4"]),
        ("list.csv\nlabel;image\n3;my dir/a b.jpg\n4;c.v1.png\n", ["3", "4"]),
        ("my dir/a b.jpg\nc.v1.png\n", None),
    ],
)
def test_a_list_of_files_needs_no_header(tmp_path, text, labels):
    columns = {"path": ["image"], "label": []}
    table = read_user_table(
        tmp_path / "in.zip", columns, ["path"], content=text.encode(), file_suffixes=[".jpg", ".png"]
    )
    assert table.text("path").tolist() == ["my dir/a b.jpg", "c.v1.png"]
    others = [name for name in table.names if name != table.header("path")]
    assert (table.values(others[0]).to_pylist() if others else None) == labels
    assert table.lines[-1] == len(text.splitlines())


def test_any_column_can_be_had_in_its_own_type(read):
    rows = pd.DataFrame({"time": [1, 2], "My Boxes": [[0.5, 1], []]})
    for content in (rows.to_parquet(), rows.to_json(orient="records", lines=True)):
        assert read(content).names == ["time", "My Boxes"]
        assert read(content).values("My Boxes").to_pylist() == [[0.5, 1], []]
    assert read("time,note\n1,a\n,\n2,b\n").values("note").to_pylist() == ["a", "b"]


def test_our_own_tables_keep_a_nul_in_a_cell(tmp_path):
    rows = pd.DataFrame({"worker_id": ["a\0b", "007", ""], "time": [1.5, np.nan, 2]})
    write_table(rows, tmp_path / "ours.csv")
    pd.testing.assert_frame_equal(read_table(tmp_path / "ours.csv", ["worker_id"]), rows)


def test_missing_values_take_the_default(read):
    table = read("time,ok,note\n,,x\nNA,null,x\n4,yes,x\n")
    assert table.numbers("time", -1).tolist() == [-1, -1, 4]
    assert table.booleans("ok", False).tolist() == [False, False, True]
    assert "worker_id" not in table


def test_a_mapped_name_wins_over_the_usual_one_and_must_be_there(read):
    assert read("time,hover\n1,2\n", mapped={"time": "Hover"}).numbers("time").tolist() == [2]
    with pytest.raises(UserError, match='no column is named "who"'):
        read(PLAIN, mapped={"worker_id": "who"})


@pytest.mark.parametrize("content", ["Time per writer\ntime,ok\n5,1\n", "Time sheet\n\ntime\n5\n"])
def test_words_are_column_names_only_above_rows_of_as_many(read, content):
    assert read(content).numbers("time").tolist() == [5]


def test_nan_in_json_is_no_identifier(read):
    assert read('{"worker_id": NaN, "time": 1}').text("worker_id").tolist() == [""]


def test_json_numbers_keep_their_spelling_as_identifiers(read):
    assert read('{"worker_id": 1234E56789, "time": 1}').text("worker_id").tolist() == ["1234E56789"]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_text_past_the_limit_is_refused(read, monkeypatch, pack):
    monkeypatch.setattr(user_text, "MAX_TEXT_BYTES", 200)
    with pytest.raises(UserError, match="save it as Parquet"):
        read(pack(b"time\n" + b"1\n" * 200))


@given(
    st.lists(st.tuples(st.text('ab,;"\n\t é#').map(str.strip), st.floats(-1e9, 1e9)), min_size=1, max_size=8),
    st.sampled_from([",", "|"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
@example(rows=[('a \n "" \n;', 0.0)], separator=",", quoting=csv.QUOTE_MINIMAL)
def test_what_the_csv_module_writes_comes_back(tmp_path_factory, rows, separator, quoting):
    text, path = io.StringIO(), tmp_path_factory.getbasetemp() / "random.csv"
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([("worker_id", "time"), *rows])
    path.write_bytes(text.getvalue().encode())
    table = read_user_table(path, COLUMNS)
    assert table.text("worker_id").tolist() == [name for name, _ in rows]
    np.testing.assert_array_equal(table.numbers("time"), [number for _, number in rows])
