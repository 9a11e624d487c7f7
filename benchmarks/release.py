"""The last release: its figures, which `quick.py --store` has written, and its code."""

import json
import subprocess
import sys
from functools import cache
from pathlib import Path

from report import RESULTS

COMMIT = "365dd50"
PATH = Path(__file__).with_name("release.json")


@cache
def _stored():
    return json.loads(PATH.read_text("utf-8"))


def released(family, name):
    """Return a case's [loss, seconds] for each seed."""
    return _stored()[family][name]


def installed():
    """Return a folder from which the release imports. Git has its source."""
    if not (folder := RESULTS / f"release-{COMMIT}").exists():
        source = f"git+{PATH.resolve().parents[1].as_uri()}@{COMMIT}"
        pip = sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"
        subprocess.run([*pip, "--target", folder, source], check=True)
    return folder
