"""The sanitizer's pass, with stand-ins for the tool and the CUDA driver. Everything else is real."""

import shutil
import subprocess
from pathlib import Path

import pytest
from harness import FIXTURES, frozen, supervisor_of, write

from slurmbench._job.sanitizer import sanitize, verdicts
from slurmbench._job.sanitizer.tool import MEMCHECK, ComputeSanitizer
from slurmbench._model.sanitizing import PythonLaunches

HERE = Path(__file__).parent
SCALE = {"workload": str(FIXTURES / "scale.py"), "grid": {"size": 64}}


@pytest.fixture
def tool(tmp_path, monkeypatch):
    """The folder of the stand-ins. The tool notes each of its command lines there, in `commands`."""
    folder = tmp_path / "cuda/bin"
    folder.mkdir(parents=True)
    shutil.copy(HERE / "fake_tool.sh", folder / "compute-sanitizer")
    subprocess.run(
        ["gcc", "-shared", "-fPIC", HERE / "fake_driver.c", "-o", folder / "libcuda.so.1"], check=True
    )
    monkeypatch.setenv("CUDA_HOME", str(folder.parent))
    monkeypatch.setenv("SLURMBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(verdicts, "granted_cores", lambda: 2)  # so all cases share a process
    return folder


def acting(*roles, source=HERE / "acting.cpp"):
    return SCALE | {"variants": {role: {"sources": str(source), "params": {"role": role}} for role in roles}}


def sanitized(folder, config, *settings, launches=None):
    run = frozen(folder, config, *settings)
    with supervisor_of(run) as supervisor:
        cases = list(supervisor.builds.built(run.cases(0)))
        found = sanitize(
            supervisor.session, cases, {each.case.case_id: launches for each in cases if launches}
        )
        return {built.case.variant: verdict for built, verdict in zip(cases, found, strict=True)}


def commands(tool):
    return (tool / "commands").read_text().splitlines()


def is_clean(verdict):
    return not (verdict.faults or verdict.warp_races or verdict.obstacle)


def test_each_report_goes_to_its_own_case_and_is_remembered(tmp_path, tool):
    config = acting("race", "stray", "clean", "fails", "warp_race", "hidden_race")
    found = sanitized(tmp_path, config)
    assert is_clean(found["clean"])
    assert found["stray"].faults == (
        "compute-sanitizer's memcheck, at size=64: "
        "Invalid __global__ read of size 4 bytes at twice in acting.cpp:12"
    )
    lines = "Write access at twice in acting.cpp:4 and Read access at twice in acting.cpp:6"
    assert lines in found["race"].faults and lines in found["hidden_race"].faults
    assert lines in found["warp_race"].warp_races and not found["warp_race"].faults
    assert "gave up" in found["fails"].obstacle and not found["fails"].faults
    assert all("--kernel-name kns=_Z5twicePf" in line for line in commands(tool))

    before = len(commands(tool))
    del config["variants"]["fails"], found["fails"]  # only a check that could not finish is tried again
    assert sanitized(tmp_path, config) == found
    assert len(commands(tool)) == before


def test_clean_cases_share_a_process_and_a_librarys_race_does_not_count(tmp_path, tool):
    assert all(map(is_clean, sanitized(tmp_path, acting("clean", "library_race")).values()))
    assert len(commands(tool)) == 2


def test_a_kernel_that_runs_out_of_time_leaves_the_others_to_the_next_run(tmp_path, tool, monkeypatch):
    monkeypatch.setattr(verdicts, "BUDGET_SECONDS", 1)
    first, second = (sanitized(tmp_path, acting("slow", "clean")) for _ in range(2))
    assert "racecheck, at size=64, did not finish in 1 s" in first["slow"].obstacle
    assert first["clean"].obstacle and is_clean(second["clean"])
    assert second["slow"] == first["slow"]


def test_a_tool_that_refuses_the_gpu_or_is_missing_blames_no_kernel(tmp_path, tool, monkeypatch):
    write(tool, "preamble", '========= Error: Device not supported. Please refer to "Supported Devices"\n')
    (verdict,) = sanitized(tmp_path, acting("clean")).values()
    assert "Device not supported" in verdict.obstacle and not verdict.faults
    monkeypatch.setattr(ComputeSanitizer, "find", lambda: None)
    (verdict,) = sanitized(tmp_path, acting("clean")).values()
    assert "compute-sanitizer was not found" in verdict.obstacle and not verdict.faults


def test_a_race_beside_an_mbarrier_counts_only_when_the_sanitizer_was_asked_for(tmp_path, tool):
    text = (HERE / "acting.cpp").read_text() + 'const char* wait = "mbarrier.try_wait";\n'
    config = acting("race", source=write(tmp_path, "acting.cpp", text))
    (doubted,) = sanitized(tmp_path, config).values()
    assert "acting.cpp:4" in doubted.obstacle and not doubted.faults
    (trusted,) = sanitized(tmp_path, config, "measure.sanitize=true").values()
    assert "acting.cpp:4" in trusted.faults


def test_a_python_variant_is_checked_with_torch_and_only_in_its_own_kernels(tmp_path, tool):
    code = "def twice(x):\n    return 2 * x\n"
    config = SCALE | {"variants": {"triton": {"python": f"{write(tmp_path, 'k.py', code)}:twice"}}}
    for _ in range(2):
        (verdict,) = sanitized(tmp_path, config, launches=PythonLaunches(("doubling",), "{}")).values()
        assert is_clean(verdict), verdict
    (line,) = commands(tool)
    assert "--tool memcheck" in line and "--kernel-name kns=doubling" in line


def test_a_kernel_gets_the_timed_calls_operands_in_a_process_without_torch(tmp_path, tool):
    workload = """\
        import torch
        AXES = {"size": 4}
        def inputs(point, device):
            return torch.arange(12.0, device=device).view(4, 3).t(), torch.tensor([7.0]), 0.5
        def reference(point, x, weight, scale):
            return x * weight * scale
    """
    source = """\
        #include <slurmbench.h>
        #include <stdlib.h>
        #pragma message "Compiling entry function 'any'"
        static float at(const sb_tensor& tensor, int index) { return ((float*)tensor.data)[index]; }
        int sb_plan(sb_call* call) { call->workspace_bytes = 4; return SB_OK; }
        int sb_prepare(const sb_call* call) {
            *(float*)call->workspace = at(call->inputs[1], 0);
            return SB_OK;
        }
        int sb_run(const sb_call* call) { *(float*)call->outputs[0].data = 3; return SB_OK; }
        int sb_backward(const sb_call* call) {
            const int64_t* strides = call->input_strides[0];
            return sb_fail(call, "x %g, weight %g, scale %g, out %g %g, gradients %d, torch %d.",
                at(call->inputs[0], 2 * strides[0] + strides[1]), *(float*)call->workspace,
                sb_number(call, "scale"), at(call->outputs[0], 0), at(call->outputs[0], 11),
                call->input_gradients[0].data && at(call->output_gradients[0], 11) < 10,
                !system("grep -q libtorch /proc/$PPID/maps"));
        }
    """
    variant = {"sources": str(write(tmp_path, "echo.cpp", source)), "strides": True, "sees": "weight"}
    config = {"workload": str(write(tmp_path, "w.py", workload)), "grid": {"direction": "backward"}}
    (verdict,) = sanitized(tmp_path, config | {"variants": {"echo": variant}}).values()
    assert "x 5, weight 7, scale 0.5, out 3 -nan, gradients 1, torch 0." in verdict.obstacle
    assert len(commands(tool)) == 1  # with no shared memory there is nothing for racecheck to see


def test_inputs_that_are_too_large_to_save_are_made_again_with_torch(tmp_path, tool, monkeypatch):
    monkeypatch.setattr(verdicts, "SAVED_BYTES", 100)
    (verdict,) = sanitized(tmp_path, acting("stray")).values()
    assert "acting.cpp:12" in verdict.faults


@pytest.mark.parametrize(
    ("version", "option"), [((2022, 3), "--kernel-regex"), ((2023, 3, 1), "--kernel-name")]
)
def test_the_filters_option_is_the_one_that_the_tool_knows(version, option):
    assert ComputeSanitizer(Path("tool"), version).command(MEMCHECK, ["k"], Path("log"))[-2:] == [
        option,
        "kns=k",
    ]
