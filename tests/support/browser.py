"""Opens a page in headless Chromium."""

import os
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image


def opened(page):
    """Its DOM, and the pixels of a screenshot. The browser's files go beside the page."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --window-size=1100,1400 --screenshot=shot.png --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [chromium, *flags.split(), f"--user-data-dir={page.parent / 'browser'}", page.as_uri()]
    dom = subprocess.run(command, cwd=page.parent, capture_output=True, text=True, timeout=120, check=True).stdout
    return dom, np.asarray(Image.open(page.parent / "shot.png").convert("RGB"))
