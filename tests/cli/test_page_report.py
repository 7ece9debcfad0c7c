"""The page of `pirun eval --report`, in a browser."""

import json

import numpy as np
import pytest
from harness import datasets
from harness.browser import MARKUP, Tab
from harness.datasets import CAMERA, DATASETS
from harness.evaluation import WithPython
from harness.server import UNTUNED


def open_report(browser, folder, dataset, *flags):
    result = WithPython(folder).json("eval", "demo", dataset, "--every=8", "--report=report.html", *UNTUNED, *flags)
    return result, Tab(browser, (folder / "report.html").as_uri())


def table(tab, title):
    rows = tab.page.locator("section").filter(has_text=title).locator("tr:has(td)").all()
    return [row.locator("td").all_text_contents() for row in rows]


def test_it_shows_the_figures_the_plots_and_the_worst_frames(browser, tmp_path):
    result, tab = open_report(browser, tmp_path, DATASETS / "v3.0-video", "--compare-steps=10,1")
    with tab:
        tab.shows(f"{result['frames']} frames")
        tab.shows("The seeds were compared on 10 frames", result["verdict"]["message"])
        shares = [
            float(text.removesuffix(" %")) / 100 for text in tab.page.locator(".figures strong").all_inner_texts()
        ]
        assert shares == pytest.approx(
            [each["share"] for each in (result, result["hold_still"], result["seed_spread"])], 5e-3
        )
        for title, name, key, column in [
            ("By joint", "joints", "error", 1),
            ("Compared", "runs", "mean_absolute_error", 2),
        ]:
            shown = [float(row[column]) for row in table(tab, title)]
            assert shown == pytest.approx([item[key] for item in result[name]], 5e-3)
        worst = max(result["episodes"], key=lambda episode: episode["share"])
        assert table(tab, "By episode")[0][:2] == [str(worst["index"]), worst["task"]]

        (along,) = tab.lines("Error, in % of range", "main")
        np.testing.assert_allclose(along[:, 1], [100 * row["share"] for row in result["rows"]], atol=0.02)

        # The first trace is the worst episode's.
        trace = json.loads(tab.page.locator("#report").text_content())["traces"][0]
        (recorded,) = tab.lines("elbow", "plain")
        np.testing.assert_allclose(recorded[:, 1], np.array(trace["recorded"])[:, 1], atol=0.01)
        for line, chunk in zip(tab.lines("elbow", "main"), trace["chunks"], strict=True):
            rows = chunk["row"] + np.arange(len(chunk["actions"]))
            np.testing.assert_allclose(line, np.column_stack([rows, np.array(chunk["actions"])[:, 1]]), atol=0.02)

        assert tab.page.locator("img").evaluate_all("all => all.map(picture => picture.naturalWidth)") == [48] * 6
        assert len(tab.requests) == 1 and tab.fits_a_phone()


def test_tasks_and_names_stay_text(browser, tmp_path):
    folder = datasets.copy_fixture("v3.0-images", tmp_path)
    datasets.change_tasks(folder, lambda task: MARKUP + task + "z" * 80)
    datasets.change_feature(folder, MARKUP + "spare", dtype="image", shape=[48, 48, 3], names=None)
    (tmp_path / "names.json").write_text(
        json.dumps({"cameras": [{"name": MARKUP, "aliases": [CAMERA]}], "actions": {"names": [MARKUP, "x" * 90]}})
    )
    result, tab = open_report(browser, tmp_path, folder, "--recipe=names.json")
    with tab:
        tab.shows(*result["notes"], *(finding["message"] for finding in result["findings"]))
        assert MARKUP in result["notes"][0] and table(tab, "By joint")[0][0] == MARKUP
        assert tab.page.locator(".frames figcaption").first.text_content() == MARKUP
        assert tab.page.locator(".prompt").first.text_content().startswith(MARKUP)
        assert tab.fits_a_phone()
