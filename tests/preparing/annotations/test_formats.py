import gzip
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from crowd import FIELDS, records_for, save_records, save_xml, touch_images, xml_of
from in_process import InProcess
from stock_ffcv import write_annotated_ffcv

from feedbench.errors import UserError
from feedbench.preparing.annotations.records import Request, read_records

PATHS = [f"n{label}/n{label}_{number:02d}.JPEG" for label in range(3) for number in range(12)]
GOOD = {"selected": True, "estimateTime": 400, "worker_id": "w", "assignment_id": "a"}


def archive_of(folder):
    with tarfile.open(folder.with_suffix(".tar.gz"), "w:gz") as archive:
        for file in sorted(folder.rglob("*.xml"), reverse=True):
            archive.add(file, f"release/train_xml/{file.relative_to(folder)}")
    return folder.with_suffix(".tar.gz")


def saved(name, make):
    def save(folder, records):
        content = make(records)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return folder / name

    return save


def csv(records, **options):
    return records.to_csv(index=False, **options)


FORMS = {
    "xml": lambda folder, records: save_xml(folder / "xml", records),
    "archive": lambda folder, records: archive_of(save_xml(folder / "xml", records)),
    "ffcv": lambda folder, records: write_annotated_ffcv(
        folder / "a.beton", records.assign(label=pd.factorize(records["path"].str.split("/").str[0])[0])
    ),
    "csv": saved("a.csv", csv),
    "tsv": saved("a.tsv", lambda records: csv(records, sep="\t")),
    "jsonl": saved("a.jsonl", lambda records: records.to_json(orient="records", lines=True)),
    "parquet": saved("a.parquet", lambda records: records.to_parquet()),
    "gzip": saved("a.csv.gz", lambda records: gzip.compress(csv(records).encode())),
    "semicolons": saved("a.csv", lambda records: csv(records, sep=";")),
    "bom": saved("a.csv", lambda records: csv(records).encode("utf-8-sig")),
    "utf-16": saved("a.txt", lambda records: csv(records, sep="\t", lineterminator="\r\n").encode("utf-16")),
    "capitals": saved("a.csv", lambda records: csv(records.rename(columns=str.upper)).replace("False", "FALSE")),
    "empty rows": saved("a.csv", lambda records: csv(records).replace("\n", "\n\n,,,,\n", 5)),
    "title": saved("a.csv", lambda records: "Annotations, batch 7\n\n" + csv(records)),
    "padded": saved("a.parquet", lambda records: records.assign(worker_id=records["worker_id"] + "\0\0").to_parquet()),
    "stems": saved("a.csv", lambda records: csv(records.assign(path=[Path(path).stem for path in records["path"]]))),
    "index": saved("a.csv", lambda records: csv(records[FIELDS].reset_index())),
    "row order": saved("a.csv", lambda records: csv(records[FIELDS])),
}


def published_script(records):
    """The loop that people run today."""
    rejected, times = [], {}
    for index, record in enumerate(records.itertuples()):
        if record.selected != 1 or record.estimateTime < 0:
            rejected.append(index)
        if record.estimateTime > 0:
            times.setdefault(record.worker_id, []).append(record.estimateTime)
    lines = [f"{name},{sum(own) / len(own)},{max(own)},{min(own)},{len(own)}" for name, own in times.items()]
    return rejected, ["writer_id,estimated_time_avg,estimated_time_max,estimated_time_min,worker_counts", *lines]


def outputs(run):
    return run.indices("not_selected.npy"), run.path("writer_statistics.csv").read_text().splitlines()


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_same_records_gives_the_same_outputs(tmp_path, form):
    records, images = records_for(PATHS), touch_images(tmp_path / "images", PATHS)
    run = InProcess(tmp_path / "run", images=images, annotations=FORMS[form](tmp_path, records))
    assert outputs(run) == published_script(records)
    assignments = records.groupby("worker_id", sort=False)["assignment_id"].nunique()
    assert run.table("workers.csv")[["worker_id", "assignments"]].values.tolist() == list(
        map(list, assignments.items())
    )


@pytest.mark.parametrize("form", ["itself", "archive", "xml", "tsv", "jsonl", "parquet", "semicolons", "utf-16"])
def test_byproducts_give_the_expected_files(tmp_path, real_data, form):
    file, expected = real_data / "annotations/byproducts.ffcv", real_data / "annotations/expected"
    if form != "itself":
        rows = read_records(Request(file, "ffcv")).rows
        columns = [rows["selected"], rows["time_ms"].astype(int), rows["worker"], rows["assignment"]]
        paths = [f"n{label}/{row:04d}.JPEG" for row, label in enumerate(rows["label"])]
        file = FORMS[form](tmp_path, pd.DataFrame(dict(zip(FIELDS, columns, strict=True))).assign(path=paths))
    run = InProcess(tmp_path / "run", annotations=file)
    assert np.load(run.path("not_selected.npy")).dtype == np.int64
    assert outputs(run) == (
        np.load(expected / "not_selected.npy").tolist(),
        (expected / "writer_statistics.csv").read_text().splitlines(),
    )


def test_columns_can_be_mapped_in_the_config(tmp_path):
    (tmp_path / "a.csv").write_text("img,ok,ms,who,hit\na,yes,5,w,h\nb,no,5,w,h\n")
    columns = {"path": "img", "selected": "ok", "estimatetime": "ms", "worker_id": "who", "assignment_id": "hit"}
    run = InProcess(tmp_path, annotations=tmp_path / "a.csv", filter={"columns": columns})
    assert run.path("selected.txt").read_text() == "a\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("selected,worker_id,assignment_id\n1,w,a\n", 'line 1: no column is named "estimateTime"'),
        ("selected,estimateTime,worker_id,assignment_id\n1,5,w,a\nmaybe,5,w,a\n", 'line 3: "selected" is "maybe"'),
        ("path,selected,estimateTime,worker_id,assignment_id\na,1,5,w,a\nTotal,,5,,\n", "line 3: .* row of totals"),
        ("worker_id,selected,estimateTime,assignment_id\nw,1,5,a\nTotal,1,5,\n", "line 3: .* row of totals"),
        ("index,selected,estimateTime,worker_id,assignment_id\n-1,1,5,w,a\n", 'line 2: "index" is "-1"'),
    ],
)
def test_a_bad_table_is_refused_with_its_line(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(UserError, match=f"a.csv, {message}"):
        InProcess(tmp_path, annotations=tmp_path / "a.csv")


def test_annotations_without_images_keep_their_own_order(tmp_path):
    table = save_records(tmp_path / "a.csv", ("z.jpg", 1), ("b.jpg", 0), ("a.jpg", 1), ("z.jpg", 0))
    run = InProcess(tmp_path, annotations=table)
    assert (run.indices("not_selected.npy"), run.indices("selected.npy")) == ([1], [0, 2])
    assert run.path("selected.txt").read_text() == "z.jpg\na.jpg\n"
    by_index = InProcess(tmp_path, annotations=save_records(tmp_path / "b.csv", (3, 1), (1, 1), key="index"))
    assert by_index.indices("not_selected.npy") == [0, 2]
    assert "selected.txt" not in by_index.plan.published


def test_one_image_is_one_sample_however_its_path_is_written(tmp_path):
    run = InProcess(tmp_path, annotations=save_records(tmp_path / "a.csv", ("c\\a", 1), ("c/a", 0), ("./c/a", 0)))
    assert (run.indices("not_selected.npy"), run.path("selected.txt").read_text()) == ([], "c/a\n")


@pytest.mark.parametrize(
    ("indices", "message"),
    [([0, 1, 2], '"a" has the index 0, and "a" has the index 2'), ([0, 0, 0], '"a" has .* and "b" has the index 0')],
)
def test_an_index_that_contradicts_the_paths_is_used_only_when_asked(tmp_path, indices, message):
    table = tmp_path / "a.csv"
    pd.DataFrame([GOOD] * 3).assign(path=list("aba"), index=indices).to_csv(table, index=False)
    with pytest.raises(UserError, match=message):
        InProcess(tmp_path, annotations=table).path("not_selected.npy")
    asked = InProcess(tmp_path, annotations=table, filter={"columns": {"index": "index"}})
    assert asked.indices("selected.npy") == sorted(set(indices))


def test_going_by_row_order_is_said(tmp_path):
    table = save_records(tmp_path / "a.csv", ("x", 1), ("x", 0), key="photo")
    assert "each row is the next image" in InProcess(tmp_path, annotations=table).warnings("not_selected.npy")


def test_repeated_records_and_rounded_identifiers_get_a_warning(tmp_path):
    table = save_records(tmp_path / "a.csv", ("a", 1), ("b", 1, 5, "1.23457E+14"), ("c", 1, 5, "1234E56789"), ("a", 1))
    rounded, repeated = read_records(Request(table, "table")).warnings
    assert 'line 3: "worker_id" is "1.23457E+14", as a spreadsheet rounds' in rounded
    assert "line 5 repeats an earlier record (1 such row)" in repeated


def test_an_element_that_no_xml_file_has_gets_a_warning(tmp_path):
    (tmp_path / "a.xml").write_text(xml_of(GOOD))
    assert not read_records(Request(tmp_path, "folder")).warnings
    (warning,) = read_records(Request(tmp_path, "folder", {"worker_id": "annotator"})).warnings
    assert "has a value in <annotator>" in warning


def test_a_link_to_a_missing_xml_file_is_listed(tmp_path):
    folder = save_xml(tmp_path / "xml", records_for(PATHS[:1]))
    (folder / "n0/n0_01.xml").symlink_to("gone")
    assert InProcess(tmp_path, annotations=folder).table("unused_annotations.csv")["name"].tolist() == ["n0/n0_01.xml"]


@pytest.mark.parametrize("spelling", ["False", "false", " FALSE\n", "0", "no", ""])
def test_false_in_any_spelling_is_false(tmp_path, spelling):
    (tmp_path / "a.xml").write_text(xml_of(GOOD | {"selected": spelling}, GOOD))
    assert read_records(Request(tmp_path, "folder")).rows["selected"].tolist() == [False, True]


ENTITY = '<!DOCTYPE a [<!ENTITY yes "True">]><a><metadata><selected>&yes;</selected></metadata></a>'


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (xml_of(GOOD)[:-9].encode(), "malformed XML"),
        (b"", "malformed XML"),
        (b"<annotation><size/></annotation>", "no metadata"),
        (ENTITY.encode(), "entities are not expanded"),
        (ENTITY.encode("utf-16"), "entities are not expanded"),
    ],
)
def test_one_malformed_xml_file_is_listed_and_counts_as_no_record(tmp_path, content, reason):
    folder = save_xml(tmp_path / "xml", pd.DataFrame([GOOD] * 3).assign(path=PATHS[:3]))
    (folder / "n0/n0_01.xml").write_bytes(content)
    (folder / "n0/._n0_00.xml").write_bytes(b"\0\5\26\7")
    run = InProcess(tmp_path / "run", images=touch_images(tmp_path / "images", PATHS[:3]), annotations=folder)
    assert run.indices("not_selected.npy") == [1]
    ((name, _, why),) = run.table("unused_annotations.csv").values
    assert (name, reason in why) == ("n0/n0_01.xml", True)
    assert "1 XML file gives no record" in run.warnings("not_selected.npy")


def test_an_unreadable_xml_value_names_its_file(tmp_path):
    records = pd.DataFrame([GOOD, GOOD | {"estimateTime": "soon"}, GOOD]).assign(path=PATHS[:3])
    with pytest.raises(UserError, match=r'n0/n0_01.xml: <estimateTime> is "soon"'):
        read_records(Request(archive_of(save_xml(tmp_path / "xml", records)), "archive"))


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize("kind", ["folder", "archive"])
def test_several_processes_read_the_records_in_order(tmp_path, kind):
    records = records_for([f"c{number // 200}/{number:04d}.jpg" for number in range(1100)])
    folder = save_xml(tmp_path / "xml", records)
    rows = read_records(Request(folder if kind == "folder" else archive_of(folder), kind, processes=2)).rows
    assert rows["time_ms"].tolist() == records["estimateTime"].tolist()
    assert rows["assignment"].tolist() == records["assignment_id"].tolist()


def test_a_cut_archive_is_never_read_as_a_shorter_one(tmp_path):
    packed = archive_of(save_xml(tmp_path / "xml", records_for(PATHS[:4]))).read_bytes()
    plain = gzip.decompress(packed)
    cuts = [packed[:size] for size in range(0, len(packed), 7)]
    cuts += [plain[:size] for size in range(0, len(plain.rstrip(b"\0")) + 512, 256)]
    for content in [*cuts, plain[:4096] + b"x" * 512 + plain[4608:]]:
        (tmp_path / "cut.tar").write_bytes(content)
        with pytest.raises(UserError, match="damaged or cut short"):
            read_records(Request(tmp_path / "cut.tar", "archive"))


def test_a_changed_xml_file_is_noticed(tmp_path):
    folder = save_xml(tmp_path / "xml", pd.DataFrame([GOOD] * 2).assign(path=PATHS[:2]))
    assert InProcess(tmp_path, annotations=folder).indices("not_selected.npy") == []
    (folder / "n0/n0_01.xml").write_text(xml_of(GOOD | {"selected": False}))
    assert InProcess(tmp_path, annotations=folder).indices("not_selected.npy") == [1]
    shutil.rmtree(folder / "n0")
    with pytest.raises(UserError, match="no XML files found"):
        InProcess(tmp_path, annotations=folder).path("not_selected.npy")
