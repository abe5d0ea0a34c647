"""Drive Chromium: open a page, check it with axe, and run the console for it."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from support import ROOT, TOKEN, free_port, running

AXE = ROOT / ".browser" / "node_modules" / "axe-core" / "axe.min.js"


@contextmanager
def chromium():
    if not (program := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield browser
        browser.close()


def new_page(browser, width=1280):
    """Open a page with cookies of its own. `outside` lists what it asked other hosts for."""
    page = browser.new_context(viewport={"width": width, "height": 900}).new_page()
    page.outside = []
    page.route(
        re.compile(r"^https?://(?!127\.0\.0\.1)"),
        lambda route: (page.outside.append(route.request.url), route.abort()),
    )
    return page


def faults(page, name=None):
    """List axe's serious findings and any overflow, at a phone's width and at a laptop's.

    With a `name`, screenshots go to the folder in HEADWATER_TEST_SCREENSHOTS.
    """
    found = list(page.outside)
    page.evaluate(AXE.read_text())
    for width in (390, 1280):
        page.set_viewport_size({"width": width, "height": 900})
        if name and (folder := os.environ.get("HEADWATER_TEST_SCREENSHOTS")):
            page.screenshot(path=Path(folder, f"{name}-{width}.png"), full_page=True)
        if (drawn := page.evaluate("document.documentElement.scrollWidth")) > width:
            found.append(f"{drawn} pixels wide at {width}")
        for fault in page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]:
            if fault["impact"] in ("serious", "critical"):
                found.append(f"{fault['id']} at {width}: {fault['nodes'][0]['html'][:200]}")
    return found


def press(page, name, key="Enter"):
    """Reach a control with the Tab key alone, and press a key on it or type into it."""
    label = "(e => (e.labels?.[0] ?? e).innerText)(document.activeElement)"
    for _ in range(120):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement != document.body") and name in page.evaluate(
            label
        ):
            return (
                page.keyboard.press(key) if key in ("Enter", "Space") else page.keyboard.type(key)
            )
    pytest.fail(f"the keyboard cannot reach {name}")


@contextmanager
def running_console(project):
    address = f"http://127.0.0.1:{(port := free_port())}"
    command = [Path(sys.executable).with_name("headwater"), "-C", project.folder, "console"]
    environment = os.environ | {"HEADWATER_CONSOLE_TOKEN": TOKEN}
    with running([*command, "--port", port], address, env=environment, stderr=subprocess.DEVNULL):
        yield address
