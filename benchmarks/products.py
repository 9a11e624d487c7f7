"""Versions of sktangent, each installed in a folder of its own."""

import hashlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks" / "results"
LAST_RELEASE = "1064c52"
_SOURCE = "sktangent", "setup.py"
_PACKAGING = "pyproject.toml", "README.md", "LICENSE"


class Product(NamedTuple):
    """A `folder` to import from, and a `patch`: Python that runs after the import."""

    name: str
    folder: Path
    patch: str = ""

    def patched(self, path):
        text = Path(path).read_text("utf-8")
        name = f"{self.name}+{Path(path).stem}-{digest([text.encode()])}"
        return Product(name, self.folder, text)


def digest(contents):
    return hashlib.sha256(b"\0".join(contents)).hexdigest()[:7]


def _git(*arguments):
    done = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"git {' '.join(arguments)} failed: {done.stderr.strip()}")
    return done.stdout.strip()


def _installed(name, source):
    """Return a product. `source` makes what pip installs, given an empty folder."""
    if not (folder := RESULTS / "installed" / name).exists():
        print(f"Installing {name}", file=sys.stderr)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as work:
            pip = sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"
            target = Path(work, "site")
            subprocess.run([*pip, "-t", target, source(Path(work, "copy"))], check=True)
            target.rename(folder)
    return Product(name, folder)


def of_commit(commit):
    """Return the product of any commit of this repository."""
    full = _git("rev-parse", "--verify", f"{commit}^{{commit}}")
    return _installed(full[:7], lambda _: f"git+{ROOT.as_uri()}@{full}")


def of_working_tree():
    """Return a copy of the source as it is now, so that edits disturb no run.

    It is named after the last commit that changed it, and after any later edits.
    """
    last = _git("log", "-1", "--format=%H", "--", *_SOURCE)
    if not _git("status", "--porcelain", "--", *_SOURCE):
        return of_commit(last)
    listed = _git("ls-files", "-co", "--exclude-standard", "--", *_SOURCE, *_PACKAGING)
    names = [name for name in sorted(listed.splitlines()) if (ROOT / name).exists()]

    def copied(folder):
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
        return folder

    code = [name for name in names if name not in _PACKAGING]
    edits = digest(name.encode() + (ROOT / name).read_bytes() for name in code)
    return _installed(f"{last[:7]}+{edits}", copied)
