import pytest
from catalog import CPU, CUDA
from harness import ROOT, has_gpu, measure, read_sweep

STUDIES = ROOT / "configs/studies"


def test_the_studies_load_and_between_them_use_every_rung():
    sweeps = [read_sweep(path) for path in STUDIES.glob("*.yaml")]
    used = {variant.kernel for sweep in sweeps for variant in sweep.plan.variants.values()}
    assert len(sweeps) == 9
    assert used >= {kernel.name for kernel in CPU + CUDA if kernel.workload == "attention"}


@pytest.mark.slow
def test_the_cpu_ladder_saves_memory_rung_by_rung(tmp_path):
    one_setting = ["variants.blocked.params={}", "variants.flash.params={}"]
    rows = measure(tmp_path, STUDIES / "cpu-ladder.yaml", "measure.max_time=0.01", *one_setting)
    assert {(row["status"], row["detail"]) for row in rows} == {("ok", None)}
    output, scores = 4 * 1024 * 32 * 4, 1024 * 1024 * 4
    scratch = {row["variant"]: row["peak_memory_bytes"] - output for row in rows}
    assert min(scratch["naive"], scratch["blocked"]) >= scores
    assert max(scratch[f"{name}_serial"] for name in ("fused", "flash", "simd")) < scores / 10


def test_matmul_runs_through_the_worker(tmp_path):
    settings = ["grid={m: 33, n: 17, k: 100}", "measure.max_time=0.01"]
    rows = measure(tmp_path, ROOT / "configs/matmul.yaml", *settings)
    on_gpu = "ok" if has_gpu() else "skipped"
    assert [row["status"] for row in rows] == ["ok", on_gpu, on_gpu, on_gpu, "ok"]
    assert rows[0]["flop_count"] == 2 * 33 * 17 * 100
