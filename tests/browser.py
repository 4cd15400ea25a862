"""Headless Chromium."""

import os
import shutil

import pytest

FLAGS = "gpu quic background-networking component-update sync"


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("SPINAL_REQUIRE_SHARED") else pytest.skip)("needs chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=[f"--disable-{each}" for each in FLAGS.split()]
        )
