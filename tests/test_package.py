"""The README's examples run outside the checkout, however the package was installed."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from sktangent.engine._compiled._program import AVAILABLE

ROOT = Path(__file__).parents[1]
BLOCKS = re.findall("```python(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)
# The search is slow, so only test_docs.py runs it.
EXAMPLES = "".join(block for block in BLOCKS if "GridSearchCV" not in block)
PROGRAM = f"""
import pathlib, sys
sys.path.insert(0, "site")
import sktangent, sktangent.testing
folder = pathlib.Path(sktangent.__file__).parent
assert folder.parent.name == "site" and (folder / "py.typed").exists()
assert not {{"matplotlib", "tqdm", "dask"}} & sys.modules.keys()
{EXAMPLES}
assert abs(mean[0] / (2**0.5 * 50**2) - 1) < 1e-3
sktangent.show_versions()
"""


# Compiling is slow, so one case does it. It builds its wheel from the sdist.
@pytest.mark.parametrize(
    ("source", "compiles"), [("sdist", True), ("wheel", False), ("git", False)]
)
def test_install_and_run(source, compiles, tmp_path):
    compiles &= len(AVAILABLE) > 1
    env = os.environ | {"SKTANGENT_KERNELS": ""} | ({} if compiles else {"CC": "false"})

    def run(*command, cwd=tmp_path):
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    copy, built = tmp_path / "project", shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(ROOT / "sktangent", copy / "sktangent", ignore=built)
    for name in ["pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE"]:
        shutil.copy(ROOT / name, copy)
    pip, alone = (sys.executable, "-m", "pip"), ("--no-deps", "--no-build-isolation")
    if source == "sdist":
        build = "from setuptools import build_meta; build_meta.build_sdist('..')"
        run(sys.executable, "-c", build, cwd=copy)
        (target,) = tmp_path.glob("*.tar.gz")
    elif source == "wheel":
        run(*pip, "wheel", *alone, "./project")
        (target,) = tmp_path.glob("*.whl")
    else:
        author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        for step in [["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]]:
            run("git", *author, *step, cwd=copy)
        target = f"git+{copy.as_uri()}"
    run(*pip, "install", "--no-cache-dir", *alone, "-t", "site", target)
    output = run(sys.executable, "-c", PROGRAM)
    assert f"kernels: {'compiled' if compiles else 'numpy'}" in output


CHECK = """
import numpy as np
from sktangent.engine._compiled import _calls, _program
assert _program.in_use != "numpy"
z, found = np.array([-3, -0.2, 1e-9, 0.7, np.nan]), np.empty((3, 5))
_calls.activate(0, z, *found)()
np.testing.assert_allclose(found[0], np.tanh(z), rtol=1e-14)
assert np.float64(1e-300) * 1e-10 > 0, "denormals are off"
"""


@pytest.mark.skipif(len(AVAILABLE) == 1, reason="The kernels are not built.")
def test_a_users_flags_and_a_stale_build_do_no_harm(tmp_path):
    built = shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(ROOT / "sktangent", tmp_path / "sktangent", ignore=built)
    for name in ["pyproject.toml", "setup.py", "README.md", "LICENSE"]:
        shutil.copy(ROOT / name, tmp_path)

    def run(*arguments, flags=""):
        env = os.environ | {"SKTANGENT_KERNELS": "", "CFLAGS": flags}
        command = sys.executable, *arguments
        return subprocess.run(
            command, cwd=tmp_path, env=env, capture_output=True, text=True
        )

    build = "setup.py", "build_ext", "--inplace"
    run(*build, flags="-Ofast -ffast-math -ffinite-math-only -fassociative-math")
    done = run("-c", CHECK)
    assert done.returncode == 0, done.stderr
    with open(tmp_path / "sktangent/engine/_compiled/src/vector.h", "a") as file:
        file.write("\n")
    done = run("-c", "import sktangent; sktangent.show_versions()")
    assert "another version of their source" in done.stderr
    assert "kernels: numpy" in done.stdout


def test_the_sdist_has_all_that_its_tests_read(tmp_path):
    built = shutil.ignore_patterns(".*", "*.so", "__pycache__", "*.egg-info", "results")
    shutil.copytree(ROOT, copy := tmp_path / "project", ignore=built)
    build = "from setuptools import build_meta; build_meta.build_sdist('..')"
    subprocess.run([sys.executable, "-c", build], cwd=copy, check=True)
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    needed = [*copy.glob("tests/**/*.*"), *copy.glob("docs/*.md"), *copy.glob("*.md")]
    assert {path.relative_to(copy).as_posix() for path in needed} <= names


def test_the_readme_has_no_picture_that_an_index_cannot_show():
    assert not re.search(
        r"!\[.*\]\((?!https:)", (ROOT / "README.md").read_text("utf-8")
    )
