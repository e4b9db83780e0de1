import csv
import shutil

import numpy as np
import pytest
from pictures import make_class_folders
from PIL import Image
from workflows import TINY_LOADERS, Workspace

import feedbench
from feedbench.files import read_json

SCRIPT, FORMULA = "<script>document.title='run'<!--", "=1+1"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    root = tmp_path_factory.mktemp("report")
    images = make_class_folders(root / "images", (SCRIPT, FORMULA, "cat"))
    for name in (SCRIPT, FORMULA):
        (images / name / "broken.jpg").write_bytes(b"")
    with (root / "annotations.csv").open("w", newline="") as file:
        rows = [(int(n != 3), 10 ** (1 + n % 3), (SCRIPT, FORMULA, "0012")[n % 3], n) for n in range(26)]
        csv.writer(file).writerows([("selected", "estimateTime", "worker_id", "assignment_id"), *rows])
    workspace = Workspace(root / "work")
    # Pictures that are costly to decode, so that the gain of converting is beyond any noise.
    for file in images.glob("*/?_*.jpg"):
        Image.open(file).resize((800, 600)).save(file, quality=98)
    loaders = TINY_LOADERS | {"workers": [1, 2], "batch_sizes": [4, 2, 8], "rounds": 3}
    workspace.settings = {"images": images, "annotations": root / "annotations.csv", "loaders": loaders}
    workspace.printed = workspace.run("all", "export", **workspace.settings, advice={"accelerators_per_node": 2})
    return workspace


@pytest.fixture(scope="module")
def page(finished):
    from playwright.sync_api import sync_playwright

    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=browser, args=["--disable-background-networking"])
        page = chromium.new_page(viewport={"width": 390, "height": 800})
        page.problems, page.requested = [], []
        page.on("console", lambda message: page.problems.append(message.text))
        page.on("pageerror", lambda error: page.problems.append(str(error)))
        page.on("request", lambda request: page.requested.append(request.url))
        page.goto(finished.path("report.html").as_uri())
        yield page
        chromium.close()


def test_the_page_loads_alone_without_errors_and_fits_a_phone(page, finished):
    assert page.problems == []
    assert [url for url in page.requested if not url.startswith("data:")] == [finished.path("report.html").as_uri()]
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.locator(".scroll img").count() == len(list(finished.path("figures").glob("*.png")))


def test_the_main_figures_need_no_zoom_and_no_caption_repeats_a_title(page):
    for figure in page.locator("figure:has(.scroll)").all():
        assert figure.locator("img").get_attribute("alt") not in figure.locator("figcaption").text_content()
    assert page.locator("#advice .hint").count() == 0
    wide = page.locator("#audit .scroll img").first
    wide.click()
    assert wide.bounding_box()["width"] > 390
    wide.click()


def test_it_opens_with_the_answer_and_leaves_out_other_studies(page, finished):
    answer = read_json(finished.path("recommendation.json"))
    sentences, code = answer["sentences"], "feedbench.open_loader('results/run/export')"
    assert len(sentences) == 3
    assert all(each in page.inner_text("#answer") and each in finished.printed for each in sentences)
    assert (code in page.inner_text("main")) == (answer["decision"] == "convert")
    assert page.locator(".ladder tbody tr").count() == len(answer["options"]) == 2
    assert page.locator("#crops > .crops img").count() == 2
    assert answer["covers"] == page.inner_text("#covers")
    assert "feedbench.watch(" in page.inner_text("#watch")
    assert page.locator(".finalists li").count() == 2
    assert page.locator("#loaders").count() == 1
    assert page.locator("#training, #network, #layouts").count() == 0


def test_a_table_sorts_by_value(page, finished):
    rising = finished.table("ranking.csv").sort_values("samples_per_s")["store"].tolist()
    table = page.locator("details", has_text="tables/ranking.csv")
    table.locator("summary").click()
    header = table.get_by_role("button", name="samples_per_s", exact=True)
    header.click()
    assert table.locator("tbody td:first-child").all_inner_texts() == rising
    table.locator("th[aria-sort] button").click()
    assert table.locator("tbody td:first-child").all_inner_texts() == rising[::-1]


def test_names_stay_text_in_the_page(page):
    assert page.title() == "feedbench: run"
    assert page.locator("script").count() == 1
    for path in ("tables/quarantine.csv", "tables/workers.csv"):
        assert {SCRIPT, FORMULA} <= set(page.locator("details", has_text=path).locator("td").all_text_contents())


def test_no_csv_cell_is_a_formula(finished):
    cells = set()
    for table in finished.path("").rglob("*.csv"):
        with table.open(newline="", encoding="utf-8") as file:
            cells.update(cell for row in csv.reader(file) for cell in row)
    assert {"'" + FORMULA, SCRIPT} <= cells
    assert [cell for cell in cells if cell.startswith("=")] == []


def test_the_export_and_its_loader_follow_the_recommendation(finished):
    answer = read_json(finished.path("recommendation.json"))["best_converted"]
    loader = feedbench.open_loader(finished.path("export"))
    assert read_json(finished.path("export/feedbench.json"))["encoding"] == answer["encoding"] == "raw-32"
    assert (loader.batch_size, loader.workers) == (answer["batch_size"], answer["workers"])
    assert sorted(loader.indices) == np.load(finished.path("selected.npy")).tolist()


def test_the_forecast_is_checked_with_a_rank_per_accelerator(finished):
    checked = finished.table("forecast_check.csv")
    assert checked["status"].tolist() == ["ok", "ok"]
    assert (checked["ranks"] == min(2, checked["cores"].iloc[0])).all()
    assert checked[["predicted_utilisation", "measured_utilisation"]].stack().between(0, 1, "right").all()
    assert set(finished.table("forecast.csv")["network_basis"]) == {"not modelled"}


def test_both_loader_models_are_fitted(finished):
    fits = finished.table("loader_fits.csv")
    assert sorted(fits["model"]) == ["batch_time"] * 2 + ["worker_scaling"] * 2
    assert fits.loc[fits["model"] == "batch_time", "cv_error"].notna().all()
