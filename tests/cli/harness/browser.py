"""Opens pirun's page in headless Chromium, which can resolve no name and so reaches only loopback."""

import contextlib
import json
import re
import shutil
import subprocess

import numpy as np
import pytest

from .program import PROGRAM
from .server import PATIENCE, Endpoint

PHONE = {"width": 360, "height": 740}
MARKUP = "<img src=x onerror=window.ran=1></script><b>&amp;"


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import expect, sync_playwright

    found = [path for name in ("chromium", "chromium-browser", "google-chrome") if (path := shutil.which(name))]
    if not found:
        pytest.skip("Chromium is not installed; `scripts/install-packages test` gets it")
    expect.set_options(timeout=60_000)
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=found[0], args=[offline])
        yield browser
        browser.close()


class Tab:
    """A context manager. On leaving it, no script may have failed, and no markup from the data may have run."""

    def __init__(self, browser, url):
        self.page = browser.new_page()
        self.page.set_default_timeout(60_000)
        self.errors, self.requests = [], []
        self.page.on("pageerror", lambda error: self.errors.append(error))
        self.page.on("request", lambda request: self.requests.append(request))
        self.response = self.page.goto(url)
        self.home = url.partition("#")[0]

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        with contextlib.closing(self.page):
            assert not self.errors
            if failure:
                print(self.page.inner_text("body"))
                return
            assert self.page.evaluate("window.ran") is None and self.page.locator("b, img[src=x]").count() == 0
            assert all(request.method == "GET" and request.url.startswith(self.home) for request in self.requests)

    def shows(self, *phrases, within="body"):
        from playwright.sync_api import expect

        for phrase in phrases:
            expect(self.page.locator(within)).to_contain_text(phrase)

    def press(self, label):
        self.page.get_by_role("button", name=label).click()

    def frames(self):
        """By camera, as [height, width, 3]."""
        read = """figures => figures.map(({children: [canvas, caption]}) => [caption.textContent, canvas.width,
            Array.from(canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data).join()])"""
        found = self.page.locator("figure:has(canvas)").evaluate_all(read)
        return {name: np.uint8(rgba.split(",")).reshape(size, size, 4)[..., :3] for name, size, rgba in found}

    def joints(self):
        """The name, value and range that are written for each."""
        cells = self.page.locator(".joints > span").all_text_contents()
        return [tuple(cells[first : first + 3]) for first in range(0, len(cells), 3)]

    def lines(self, title, style):
        """The points of each line in that style, read back off a chart by its axes' labels, which have 3 digits."""
        chart = self.page.locator(".chart").filter(has=self.page.get_by_text(title, exact=True)).first
        top, bottom = map(float, chart.locator(".y span").all_text_contents())
        left, _, right = chart.locator(".x span").all_text_contents()
        paths = chart.locator(f'path[class="{style}"]').evaluate_all("all => all.map(path => path.getAttribute('d'))")
        places = [np.float64(re.findall(r"[ML]([\d.]+) ([\d.]+)", path)).reshape(-1, 2) / 1000 for path in paths]
        return [(float(left), top) + place * (float(right) - float(left), bottom - top) for place in places]

    def fits_a_phone(self):
        self.page.set_viewport_size(PHONE)
        return self.page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


class Viewer(Endpoint):
    """`pirun view`, as a context manager."""

    def __init__(self, *args):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.process = subprocess.Popen([PROGRAM, "view", "--json", *map(str, args)], text=True, **pipes)
        announced = ""
        while not announced.endswith("}\n"):
            line = self.process.stdout.readline()
            assert line, self.process.communicate()[1]
            announced += line
        self.url, self.port = json.loads(announced).values()
        self.key = {"Authorization": "Api-Key " + self.url.partition("#key=")[2]}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.log = self.process.communicate(timeout=PATIENCE)[1]
        assert self.process.returncode == 0, self.log
