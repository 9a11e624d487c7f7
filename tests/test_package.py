"""The package works outside the checkout, from a wheel and from a git URL."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROGRAM = """
import pathlib, sys
sys.path.insert(0, "site")
import sktangent, sktangent.testing
folder = pathlib.Path(sktangent.__file__).parent
assert folder.parent.name == "site" and (folder / "py.typed").exists()
assert not {"matplotlib", "tqdm", "dask"} & sys.modules.keys()
print(sktangent.TangentMLPClassifier().fit([[0], [1]], ["a", "b"]).predict([[1]])[0])
"""


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_install_and_run(source, tmp_path):
    def run(*command, cwd=tmp_path):
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    copy = tmp_path / "project"
    shutil.copytree(ROOT / "sktangent", copy / "sktangent")
    for name in ["pyproject.toml", "README.md", "LICENSE"]:
        shutil.copy(ROOT / name, copy)
    pip = sys.executable, "-m", "pip"
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", "--no-build-isolation", "./project")
        (target,) = tmp_path.glob("*.whl")
    else:
        author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        for step in [["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]]:
            run("git", *author, *step, cwd=copy)
        target = f"git+{copy.as_uri()}"
    run(*pip, "install", "--no-deps", "--no-build-isolation", "-t", "site", target)
    assert run(sys.executable, "-c", PROGRAM) == "b\n"
