"""The page that `--report` writes."""

import base64
import io
import re
import shutil

import numpy as np
import pytest
from conftest import require
from PIL import Image, ImageColor

import fewpoint
from fewpoint import Cloud, Segmenter
from fewpoint.labels.classes import class_colours


def pictures_of(page):
    found = re.findall(r'src="data:image/png;base64,([^"]+)"', page)
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(each))).convert("RGBA"), float) for each in found]


@pytest.fixture(scope="module")
def model(street, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model"
    segmenter = Segmenter().fit(street[0], street[2])
    segmenter._model.class_names = {20: "<img src=x onerror=alert(1)>"}
    segmenter.save(path)
    return path


def test_the_plan_has_north_up_and_the_places_are_where_the_doubt_is(street, model, tmp_path):
    cloud, *_ = street
    rng = np.random.default_rng(0)
    x0, y0, _ = cloud.xyz.min(axis=0)
    width, depth, _ = np.ptp(cloud.xyz, axis=0)
    odd = rng.random((3000, 3)) * [5, 5, 6] + [x0 + width + 1, y0 + depth - 5, np.median(cloud.xyz[:, 2])]
    scan = Cloud(np.r_[cloud.xyz, odd], np.r_[cloud.rgb, np.tile([255, 0, 255], (3000, 1))].astype(np.uint8))
    fewpoint.write(tmp_path / "scan.laz", scan)
    fewpoint.segment(tmp_path / "scan.laz", tmp_path / "out.laz", model=model, report=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    by_class, by_confidence = pictures_of(page)
    assert by_class[2:6, -6:-2, 3].mean() > 200 > 0 == by_class[-20:, -4:, 3].max()
    assert by_confidence[2:6, -6:-2, 1].mean() < 120 < np.median(by_confidence[by_confidence[..., 3] > 0, 1])
    ground = ImageColor.getrgb(class_colours({2: ""})[2])
    assert (np.abs(by_class[..., :3] - ground).max(axis=2) < 25).mean() > 0.2
    x, y = map(float, re.search(r"</b> out\.laz<td>([-\d.]+), ([-\d.]+)", page).groups())
    assert x > x0 + width
    assert y > y0 + depth - 6


@pytest.mark.filterwarnings("ignore::fewpoint.FewpointWarning")
def test_names_stay_text_and_scans_in_one_place_are_drawn_apart(street, model, tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("<b>one&.laz", "two.laz"):
        fewpoint.write(tmp_path / "in" / name, street[0])
    (tmp_path / "in/<script>.laz").write_text("no scan")
    fewpoint.segment(tmp_path / "in", tmp_path / "<u>out", model=model, report=tmp_path / "report.html")

    require(shutil.which("chromium"), "Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-sandbox"]).new_page()
        fetched = []
        page.on("request", lambda request: fetched.append(request.url[:5]))
        page.goto((tmp_path / "report.html").as_uri())
        text = page.inner_text("body")
        assert all(each in text for each in ("<u>out", "<b>one&.laz", "<script>.laz", "20 <img src=x", "side by side"))
        assert page.locator("script, u").count() == 0
        assert page.evaluate("[...document.images].map((image) => image.naturalWidth > 50)") == [True, True]
        assert set(fetched) <= {"file:", "data:"}


@pytest.mark.filterwarnings("ignore:the model does not suit")  # as it may say of a sliver
def test_many_files_make_one_plan_and_a_small_page(street, model, tmp_path):
    cloud, *_ = street
    (tmp_path / "in").mkdir()
    part = np.unique((cloud.xyz[:, :2] - cloud.xyz[:, :2].min(axis=0)) // 4.1, axis=0, return_inverse=True)[1]
    for number in np.unique(part):
        fewpoint.write(tmp_path / f"in/{number}.laz", cloud.select(part == number))
    fewpoint.write(tmp_path / "whole.laz", cloud)
    fewpoint.segment(tmp_path / "in", tmp_path / "out", model=model, report=tmp_path / "many.html")
    fewpoint.segment(tmp_path / "whole.laz", tmp_path / "one.laz", model=model, report=tmp_path / "one.html")
    many, one = ((tmp_path / name).read_text() for name in ("many.html", "one.html"))
    assert all(f"<td>{number}.laz<td>{(part == number).sum():,}<td>" in many for number in np.unique(part))
    assert len(many) - len(one) < 200 * part.max()
    assert "side by side" not in many
