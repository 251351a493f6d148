"""The package as users get it: installed outside the checkout, from a wheel and from a git URL."""

import os
import re
import shutil
import site
import subprocess
import sys
import venv
from collections import Counter
from pathlib import Path

import ninja
import pandas as pd
import pytest
from harness import ROOT

from slurmbench import __version__

pytestmark = pytest.mark.slow

PROJECT = ("pyproject.toml", "README.md", ".gitignore", "slurmbench", "kernels", "configs")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_project(folder):
    folder.mkdir()
    for name in PROJECT:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, folder)
    return folder


def wheel(project):
    """By way of the source distribution, so that a file missing from either shows."""
    run(sys.executable, "-m", "build", "--no-isolation", project)
    (built,) = project.glob("dist/*.whl")
    return built


def git_url(project):
    if not shutil.which("git"):
        pytest.skip("needs git")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "All"]):
        run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", *arguments, cwd=project)
    return f"git+{project.as_uri()}"


def new_environment(folder):
    """It borrows our dependencies, to save downloading them. The checkout stays out of its sight."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(
        "\n".join([*site.getsitepackages(), str(Path(ninja.__file__).parents[1])])
    )
    (folder / "bin/ninja").symlink_to(Path(ninja.BIN_DIR, "ninja"))
    return packages


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_package_runs_its_main_job(tmp_path, source):
    project = copy_project(tmp_path / "project")
    shipped = {
        path.relative_to(project / "slurmbench" if name == "slurmbench" else project)
        for name in ("slurmbench", "kernels", "configs")
        for path in (project / name).rglob("*")
        if path.is_file()
    }
    packages, programs = new_environment(tmp_path / "env"), tmp_path / "env/bin"
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    options = {"cwd": tmp_path, "env": environment | {"TMPDIR": str(tmp_path)}}
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed", "--no-compile")
    run(programs / "python", "-m", "pip", "install", *offline, source(project), **options)
    shutil.rmtree(project)

    assert [path for path in shipped if not (packages / "slurmbench" / path).is_file()] == []
    where = run(programs / "python", "-c", "import slurmbench; print(slurmbench.__file__)", **options)
    assert where.startswith(str(packages))
    slurmbench = programs / "slurmbench"
    assert run(slurmbench, "--version", **options) == f"slurmbench {__version__}\n"

    run(slurmbench, "init", "--configs", cwd=tmp_path, env=environment | {"PATH": str(programs)})
    small = ("--set", "grid={seq_len: [32, 64], head_dim: 16}", "--set", "measure.max_time=0.01")
    run(slurmbench, "run", "configs/quickstart.yaml", "--local", *small, **options)
    (results,) = tmp_path.glob("results/quickstart-*")
    table = pd.read_parquet(results / "results.parquet")
    assert set(table["status"]) == {"ok"}
    assert {"naive", "simd", "sdpa"} <= set(table["variant"])
    assert "simd" in (results / "report/index.html").read_text(encoding="utf-8")
    assert list(results.glob("report/*.png"))

    if source is wheel:  # this workload imports files from the folder of another
        config = "grid: {seq_len: 8, head_dim: 8}\nvariants: {sdpa: {kernel: torch/sdpa}}"
        (tmp_path / "ragged.yaml").write_text(f"workload: ragged_attention\n{config}")
        run(slurmbench, "run", "ragged.yaml", "--local", *small[2:], **options)
        (results,) = tmp_path.glob("results/ragged-*")
        assert list(pd.read_parquet(results / "results.parquet")["status"]) == ["ok"]


def test_no_two_classes_share_a_name():
    texts = [path.read_text(encoding="utf-8") for path in (ROOT / "slurmbench").rglob("*.py")]
    names = Counter(name for text in texts for name in re.findall(r"(?m)^class (\w+)", text))
    assert len(names) > 100 and [name for name, count in names.items() if count > 1] == []
