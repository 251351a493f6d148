import compileall
import contextlib
import os

import pytest
from harness import NOT_SHIPPED, ROOT, has_gpu
from warm.starting import SERVED, warm_imports

# Tests share few cores, on which OpenMP's spinning threads would slow each other a hundredfold.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


def pytest_configure(config):
    """Commands and workers are forks of a process that has done their imports; see warm/.

    Not beside a GPU, whose tests are of real processes and their CUDA contexts.
    """
    if hasattr(config, "workerinput") or os.environ.get("SLURMBENCH_TEST_COLD") or has_gpu():
        return
    compileall.compile_dir(ROOT / "slurmbench", quiet=1)  # even under PYTHONDONTWRITEBYTECODE
    stack = contextlib.ExitStack()
    config.add_cleanup(stack.close)
    os.environ.update(stack.enter_context(warm_imports()))


@pytest.fixture(autouse=True)
def cold_where_marked(request, monkeypatch):
    if request.node.get_closest_marker("cold"):
        for name in SERVED:
            monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session", autouse=True)
def build_cache(tmp_path_factory):
    """One cache for all the tests, apart from the user's own."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ.setdefault("SLURMBENCH_CACHE", str(shared / "cache"))


@pytest.fixture(autouse=True)
def own_device_lock(tmp_path_factory, monkeypatch):
    """Local runs take turns on a lock in TMPDIR; tests need not wait for each other."""
    monkeypatch.setenv("TMPDIR", str(tmp_path_factory.mktemp("tmp")))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs a CUDA GPU")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """With SLURMBENCH_TEST_STRICT set, as in CI, only tests that need a GPU or unshipped files may skip."""
    report = yield
    excused = item.get_closest_marker("gpu") or NOT_SHIPPED in str(report.longrepr)
    if report.skipped and os.environ.get("SLURMBENCH_TEST_STRICT") and not excused:
        report.outcome = "failed"
        report.longrepr = f"skipped where everything should be installed: {report.longrepr}"
    return report


# The cluster's tests come first and then these, so that no long group is left to run alone at the end.
LONGEST_FILES = ["test_cuda_builds", "test_examples", "test_page", "test_v100_setup", "test_cpu_kernels"]


def _turn(item):
    return not item.get_closest_marker("slurm"), item.path.stem not in LONGEST_FILES


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Under pytest-xdist, a file's tests share their fixtures, and one worker has the cluster or the GPU."""
    items.sort(key=_turn)
    for item in items:
        scarce = [name for name in ("gpu", "slurm") if item.get_closest_marker(name)]
        item.add_marker(pytest.mark.xdist_group(scarce[0] if scarce else item.path.stem))
