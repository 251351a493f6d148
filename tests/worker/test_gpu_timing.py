"""The timers against a kernel whose duration is known from the GPU's own clock."""

import shutil
import subprocess
import sys

import pytest
from harness import ROOT, by_variant, measure, write

from slurmbench._measure import driver

pytestmark = pytest.mark.gpu
SPIN = ROOT / "benchmarks/timers/spin.yaml"


def microseconds(row):
    assert row["status"] == "ok", row["detail"]
    return row["time_ms"] * 1e3


def check_with_the_hosts_latency(short, long):
    """These times hold a launch and a wait, whose cost is the host's. `wall_ms` has them with no timer."""
    assert 1000 < microseconds(short) < 1.05e3 * short["wall_ms"]
    assert 5000 < microseconds(long) < 1.05 * 5000


def require_context_events():
    if not driver.has_context_events():
        pytest.skip("needs a driver for CUDA 12.5 or later")


@pytest.fixture(scope="module")
def spins(tmp_path_factory):
    modes = "variants.spin.params.mode=[plain, side_stream, slow_host, slow_host_aside, synchronises]"
    return measure(tmp_path_factory.mktemp("spin"), SPIN, modes)


@pytest.mark.parametrize("mode", ["plain", "side_stream", "synchronises"])
def test_within_a_microsecond_or_one_percent(spins, mode):
    rows = [row for row in spins if row["params"]["mode"] == mode]
    assert [microseconds(row) for row in rows] == pytest.approx([2, 10, 100, 1000, 10000], abs=1, rel=0.01)
    assert {row["timer"] for row in rows} == {"cupti"}
    assert {"synchronises" in row["flags"] for row in rows} == {mode == "synchronises"}
    assert all(row["wall_ms"] > row["time_ms"] and row["sm_clock_mhz"] > 0 for row in rows)


@pytest.mark.parametrize("mode", ["slow_host", "slow_host_aside"])
def test_a_slow_host_adds_nothing(spins, mode):
    if mode == "slow_host_aside":
        require_context_events()
    rows = [row for row in spins if row["params"]["mode"] == mode]
    assert len(rows) == 5
    for row in rows:
        # Two launches each take their microsecond, and the GPU leaves a gap of about one between them.
        assert microseconds(row) == pytest.approx(row["microseconds"], abs=4, rel=0.01)
        assert row["wall_ms"] > 2


def test_events_do_not_miss_a_side_stream(tmp_path):
    require_context_events()
    settings = ["measure.timer=events", "grid.microseconds=[10, 1000, 5000]"]
    rows = measure(tmp_path, SPIN, *settings, "variants.spin.params.mode=[plain, side_stream]")
    assert [row["timer"] for row in rows] == ["events"] * 6
    for row in rows:
        assert 0 < microseconds(row) - row["microseconds"] < 5
    assert rows[0]["registers"] > 0


def test_events_of_an_old_driver_do_not_miss_a_side_stream(tmp_path):
    """A workload is loaded before the timer is made, so it can hide the newer driver's events."""
    hiding = "from slurmbench._measure import driver\ndriver.has_context_events = lambda: False\n"
    write(tmp_path, "spin.py", SPIN.with_name("spin.py").read_text() + hiding)
    for name in ("spin.cu", "spin.yaml"):
        shutil.copy(SPIN.with_name(name), tmp_path)
    settings = ["measure.timer=events", "grid.microseconds=[1000, 5000]"]
    modes = "variants.spin.params.mode=[plain, side_stream, synchronises]"
    rows = measure(tmp_path, tmp_path / "spin.yaml", *settings, modes)
    assert [row["timer"] for row in rows] == ["events", "host", "events"] * 2
    excess = [microseconds(row) - row["microseconds"] for row in rows]
    assert 0 < excess[0] < 5 and 0 < excess[3] < 5
    for short, long in zip(rows[1:3], rows[4:], strict=True):
        check_with_the_hosts_latency(short, long)


def test_events_time_a_kernel_that_synchronises(tmp_path):
    settings = ["measure.timer=events", "grid.microseconds=[1000, 5000]"]
    rows = measure(tmp_path, SPIN, *settings, "variants.spin.params.mode=synchronises")
    check_with_the_hosts_latency(*rows)
    assert all(row["timer"] == "events" and "synchronises" in row["flags"] for row in rows)


def test_a_slow_kernel_is_called_only_a_few_times(tmp_path):
    (row,) = measure(
        tmp_path, SPIN, "grid.microseconds=400000", "measure.max_time=1", "variants.spin.params.mode=plain"
    )
    assert row["samples_ms"] == pytest.approx([400] * 3, rel=0.01)
    assert "few_samples" in row["flags"] and row["time_low_ms"] is None


def test_another_process_on_the_gpu_is_flagged(tmp_path, spins):
    assert not any("shared_gpu" in row["flags"] for row in spins)
    holder = "import ctypes as c, sys; d = c.CDLL('libcuda.so.1'); d.cuInit(0)\n"
    holder += "d.cuDevicePrimaryCtxRetain(c.byref(c.c_void_p()), 0); print(flush=True); sys.stdin.read()"
    with subprocess.Popen(
        [sys.executable, "-c", holder], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        (row,) = measure(tmp_path, SPIN, "grid.microseconds=10", "variants.spin.params.mode=plain")
    assert "shared_gpu" in row["flags"]


def test_cold_cache_and_phases(tmp_path):
    scale = ROOT / "tests/worker/fixtures/scale"
    native = {"sources": f"{scale}.cu", "params": {"fault": "none"}}
    variants = {
        "explicit": native,
        "unified": native | {"memory": "unified"},
        "torch": {"python": f"{scale}.py:double"},
    }
    config = {"workload": f"{scale}.py", "grid": {"size": 2**20}, "variants": variants}
    cold = by_variant(measure(tmp_path, config, "measure.phases=true"))
    warm = by_variant(measure(tmp_path, config, "measure.cache=warm"))
    assert microseconds(warm["torch"]) < 0.9 * microseconds(cold["torch"])
    assert cold["torch"]["peak_memory_bytes"] == 4 * 2**20
    phases = ["alloc_ms", "to_device_ms", "kernel_ms", "to_host_ms"]
    for row in (cold["explicit"], cold["torch"]):
        assert sum(row[name] for name in phases) == pytest.approx(row["total_ms"])
        assert min(row["to_device_ms"], row["to_host_ms"]) > row["time_ms"]
    # Unified memory's pages move while the kernel runs.
    assert cold["unified"]["to_device_ms"] is None
    assert cold["unified"]["kernel_ms"] > 5 * cold["explicit"]["kernel_ms"]


def test_sustained_load_agrees_with_a_plain_loop(tmp_path):
    grid = dict.fromkeys("mnk", 8192) | {"dtype": "float16"}
    config = {"workload": "matmul", "grid": grid, "variants": {"cublas": {"kernel": "torch/matmul"}}}
    (row,) = measure(tmp_path, config, "measure.sustained=2")
    loop = """
        import sys, time, pynvml, torch
        pynvml.nvmlInit()
        card = pynvml.nvmlDeviceGetHandleByUUID(sys.argv[1])
        a, b = torch.randn(2, 8192, 8192, device="cuda").half()
        def run(calls):
            joules, started = pynvml.nvmlDeviceGetTotalEnergyConsumption(card) / 1e3, time.perf_counter()
            for _ in range(calls):
                a @ b
            torch.cuda.synchronize()
            seconds = time.perf_counter() - started
            joules = pynvml.nvmlDeviceGetTotalEnergyConsumption(card) / 1e3 - joules
            return seconds / calls * 1e3, joules / calls
        run(int(500 / float(sys.argv[2])))
        print(*run(int(6000 / float(sys.argv[2]))))
    """
    program = write(tmp_path, "loop.py", loop)
    said = subprocess.check_output(
        [sys.executable, program, row["device_id"], str(row["sustained_ms"])], text=True
    )
    print("ours", row["time_ms"], row["sustained_ms"], row["energy_j"], row["power_w"], "the loop's", said)
    assert [row["sustained_ms"], row["energy_j"]] == pytest.approx(list(map(float, said.split())), rel=0.03)
