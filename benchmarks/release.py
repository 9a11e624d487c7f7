"""The last release's figures, which `quick.py --store` has written."""

import json
from functools import cache
from pathlib import Path

PATH = Path(__file__).with_name("release.json")


@cache
def _stored():
    return json.loads(PATH.read_text("utf-8"))


def released(family, name):
    """Return a case's [loss, seconds] for each seed."""
    return _stored()[family][name]
