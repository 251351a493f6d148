"""Published nvprof and ncu output. Each expected value is the file's own figure times its unit."""

import json
import subprocess
import sys

import pytest

from slurmbench import InputError
from slurmbench._profile.output import read_metrics
from slurmbench._profile.portable import combine

GIB = 2**30
MIB = 2**20

# File: the number of launches, and (launch, metric, value, unit).
VALUES = {
    "nvprof_metrics_v100.csv": (1, [
        (0, "warps_launched", 32768, ""),
        (0, "dram_write_transactions", 142439, ""),
    ]),
    "nvprof_metrics_per_launch_v100.csv": (21, [(20, "flop_count_dp", 20000, "")]),
    "nvprof_metrics_gtx1080ti.csv": (2, [
        (0, "sm_efficiency", 0.89865169, "share"),
        (0, "gst_throughput", 267.264433 * GIB, "byte/s"),
        (0, "dram_read_throughput", 41.961670 * MIB, "byte/s"),
        (1, "achieved_occupancy", 0.602577, "share"),
        (1, "gld_throughput", 0, "byte/s"),
    ]),
    "nvprof_metrics_gtx950.csv": (1, [
        (0, "sm_efficiency", 0.89968444, "share"),
        (0, "shared_load_throughput", 185.030513 * GIB, "byte/s"),
        (0, "shared_store_throughput", 24.795532 * MIB, "byte/s"),
        (0, "stall_memory_dependency", 0.70906009, "share"),
        (0, "tex_fu_utilization", 4, "level"),
        (0, "ipc", 1.577786, ""),
    ]),
    "nvprof_text_v100.txt": (1, [
        (0, "inst_integer", 7.3448e12, ""),
        (0, "flop_count_sp", 0, ""),
        (0, "shared_store_transactions", 1.0779e11, ""),
    ]),
    "nvprof_text_tensor_v100.txt": (6, [
        (2, "tensor_utilization", 0, "share"),
        (3, "tensor_utilization", 0.1, "share"),
    ]),
    "nvprof_text_overflow_gtx1080.txt": (1, [
        (0, "achieved_occupancy", 0.125, "share"),
        (0, "shared_load_throughput", 3995.3 * GIB, "byte/s"),
        (0, "gst_throughput", 55.923 * GIB, "byte/s"),
    ]),
    "ncu_details_volta_2021.csv": (1, [
        (0, "duration", 22112e-9, "s"),
        (0, "achieved_occupancy", 0.0623, "share"),
        (0, "theoretical_occupancy", 0.1875, "share"),
        (0, "registers", 106, "register"),
        (0, "shared_memory_bytes", 24832, "byte"),
        (0, "SM Frequency", 1043844971.06, "cycle/s"),
    ]),
    "ncu_details_na_t4.csv": (10, [
        (0, "dram__bytes.sum", 4320, "byte"),
        (9, "dram__bytes.sum", 385024, "byte"),
        (9, "lts_t_sectors_aperture_sysmem_op_read.sum", None, ""),
    ]),
    "ncu_details_rtx5070_windows.csv": (1, [
        (0, "dram_read_bytes", 53261312, "byte"),
        (0, "duration", 0.010195552, "s"),
        (0, "l2_hit_rate", 0.875, "share"),
    ]),
    "ncu_details_decimal_comma.csv": (1, [
        (0, "duration", 3.23e-6, "s"),
        (0, "achieved_occupancy", 0.5431, "share"),
        (0, "Elapsed Cycles", 4587, "cycle"),
        (0, "SM Active Cycles", 2650.93, "cycle"),
        (0, "Threads", 50176, "thread"),
        (0, "DRAM Frequency", 6.65e9, "cycle/s"),
        (0, "Driver Shared Memory Per Block", 1020, "byte/block"),
    ]),
    "ncu_raw_attention_b200.csv": (4, [
        (1, "duration", 395680e-9, "s"),
        (1, "tensor_utilization", 0.6593, "share"),
        (1, "registers", 222, "register"),
        (1, "shared_memory_bytes", 81920, "byte"),
        (0, "theoretical_occupancy", 0.75, "share"),
    ]),
    "ncu_details_nvtx_h200.csv": (5, [
        (0, "shared_store_throughput", 11091891891.89 * 128, "byte/s"),
        (1, "gld_throughput", 1409376344086.02, "byte/s"),
        (4, "sm_efficiency", 0.2085, "share"),
        (4, "tensor_utilization", 0.3927, "share"),
        (4, "shared_load_bank_conflicts", 64, "count"),
    ]),
    "ncu_raw_nvtx_h200.csv": (5, [
        (0, "achieved_occupancy", 0.1506, "share"),
        (0, "shared_load_throughput", 172043010.75 * 128, "byte/s"),
        (1, "dram_read_bytes", 8394496, "byte"),
        (1, "launch__grid_size", 4096, ""),
    ]),
}  # fmt: skip
REFUSED = {
    "nvprof_summary_titanxp.csv": "time summary",
    "nvprof_trace_two_gpus_gtx960.csv": "nvprof trace",
    "nvprof_error_permission.txt": "ERR_NVGPUCTRPERM",
    "nvprof_error_no_kernels.txt": "no kernels were profiled",
    "nvprof_error_cc75.txt": "compute capability 7.5",
    "nvprof_error_cc80.txt": "compute capability 8.0",
    "ncu_error_permission.txt": "ERR_NVGPUCTRPERM",
    "ncu_raw_mixed_locale.csv": "locale makes its numbers ambiguous",
}


def metrics_command(*arguments):
    command = [sys.executable, "-m", "slurmbench", "metrics", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("name", VALUES)
def test_values_are_in_base_units(samples, name):
    launches, _ = read_metrics(samples / name)
    count, expected = VALUES[name]
    assert len(launches) == count
    for launch, metric, value, unit in expected:
        found = [(one.value, one.unit) for one in launches[launch].readings if one.metric == metric]
        assert found == [(value and pytest.approx(value, rel=1e-12, abs=0), unit)], metric


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_without_sound_metrics_is_named_for_what_it_is(samples, name):
    with pytest.raises(InputError, match=REFUSED[name]) as refusal:
        read_metrics(samples / name)
    assert refusal.value.tip


@pytest.mark.parametrize("name", VALUES)
def test_windows_line_ends_and_a_byte_order_mark_change_nothing(samples, tmp_path, name):
    lines = (samples / name).read_text(encoding="utf-8-sig").split("\n")
    (tmp_path / name).write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    assert read_metrics(tmp_path / name) == read_metrics(samples / name)


@pytest.mark.parametrize(
    "name", ["ncu_details_nvtx_h200.csv", "ncu_raw_nvtx_h200.csv", "nvprof_metrics_v100.csv"]
)
def test_a_file_cut_inside_a_row_is_refused(samples, tmp_path, name):
    (tmp_path / name).write_bytes((samples / name).read_bytes()[:-12])
    with pytest.raises(InputError, match="cut short"):
        read_metrics(tmp_path / name)


def test_an_overflowed_metric_is_absent_and_warned_of(samples):
    (launch,), warnings = read_metrics(samples / "nvprof_text_overflow_gtx1080.txt")
    assert launch.value("sm_efficiency") is None
    assert "overflowed" in warnings[0]


def test_launches_add_counts_and_weight_shares_by_time(samples):
    launches, _ = read_metrics(samples / "ncu_details_nvtx_h200.csv")
    eager = [launch for launch in launches if ":eager:" in launch.ranges]
    assert combine(eager, "dram_read_bytes", "ncu") == 1069824 + 8394496 + 8415744 + 8929280
    busy = 0.1482 * 5920 + 0.6475 * 5952 + 0.4084 * 11296 + 0.1412 * 6496
    assert combine(eager, "achieved_occupancy", "ncu") == pytest.approx(busy / (5920 + 5952 + 11296 + 6496))


def test_the_command_prints_json_or_a_table(samples):
    file = samples / "nvprof_metrics_gtx1080ti.csv"
    assert {
        "kernel": "inverseCNDKernel(float*, unsigned int*, unsigned int)",
        "metric": "sm_efficiency",
        "native": "sm_activity",
        "value": 0.89865169,
        "unit": "share",
    } in json.loads(metrics_command(file, "--json").stdout)
    assert "sm_efficiency 0.89865169 share" in " ".join(metrics_command(file).stdout.split())


def test_the_command_exits_2_on_an_error_log(samples):
    done = metrics_command(samples / "ncu_error_permission.txt", "--json")
    assert (done.returncode, done.stdout) == (2, "")
    assert "NVreg_RestrictProfilingToAdminUsers=0" in done.stderr
    assert "Traceback" not in done.stderr
