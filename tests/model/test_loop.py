"""The whole loop of examples/model: capture, run, apply, report."""

import copy
import json
import pickle
import runpy
import shutil

import pytest
import torch
from harness import QUICK, ROOT, cli, has_gpu, measure, write
from torch.utils.checkpoint import checkpoint

import slurmbench
from slurmbench._apply.main import _predicted
from slurmbench._model.script import Replaced

DEVICE = "cuda" if has_gpu() else "cpu"  # as the example's script chooses
pytestmark = pytest.mark.slow


def succeed(folder, *arguments):
    done = cli(folder, *arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_with(folder, operation, variant, *settings):
    config = folder / "captured" / operation / "config.yaml"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        settings = [QUICK, f"variants.mine={variant}", *settings]
        return slurmbench.collect(
            slurmbench.submit(config, settings=settings, only="mine", local=True), wait=True
        )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    shutil.copytree(ROOT / "examples/model", folder, dirs_exist_ok=True)
    succeed(folder, "capture", "--local", "--", "python", "train.py")
    return folder


@pytest.fixture(scope="module")
def norm(folder):
    return run_with(folder, "Norm", "{python: ../../norm.py:forward}")


@pytest.fixture
def example(folder):
    return runpy.run_path(str(folder / "train.py"), run_name="train")


def test_operations_are_ranked_and_no_time_counts_twice(folder):
    operations = json.loads((folder / "captured/operations.json").read_text())
    others = json.loads((folder / "captured/step.json").read_text())["not_captured"]
    assert {each["name"]: each["calls"] for each in operations} == {
        "Norm": 2,
        "linear": 4,
        "gelu": 2,
        "cross_entropy": 1,
    }
    assert operations[0]["name"] == "Norm"
    assert sum(each["share"] for each in operations + others) == pytest.approx(1)
    assert "the optimiser" in [each["name"] for each in others]


def test_a_function_with_two_shapes_runs_as_it_is(folder, tmp_path):
    rows = measure(
        tmp_path, folder / "captured/linear/config.yaml", QUICK, "variants.compiled={kernel: reference}"
    )
    found = {(row["call"], row["direction"], row["status"]) for row in rows}
    assert found == {("64x128_128x128", "both", "ok"), ("64x128_10x128", "both", "ok")}


def test_apply_measures_the_gain_and_the_report_shows_it(folder, norm):
    found = json.loads(succeed(folder, "apply", norm, "--local", "--json", "--", "python", "train.py"))
    assert [(each["name"], each["variant"], each["calls"]) for each in found["replaced"]] == [
        ("Norm", "mine", 2)
    ]
    assert found["agrees"] is True and "gradients" in found["agreement"]
    assert found["speedup"] == pytest.approx(found["step_ms_before"] / found["step_ms"])
    step_ms, (calls,) = found["step_ms_before"], found["replaced"]
    rest_ms = step_ms - calls["before_ms"]
    predicted = pytest.approx(step_ms / (rest_ms + calls["after_ms"])) if rest_ms > 0 else None
    assert found["predicted_speedup"] == predicted
    assert "With the kernels it takes" in succeed(folder, "report", norm)
    assert "With the kernels it takes" in (norm / "report/index.html").read_text()


@pytest.mark.parametrize(("before_ms", "expected"), [(6, 2), (12, None), (None, None)])
def test_calls_that_outlast_the_step_predict_nothing(before_ms, expected):
    calls = Replaced(name="Norm", variant="mine", run="Norm", before_ms=before_ms, after_ms=1)
    assert _predicted(10, [calls]) == expected


def test_apply_leaves_out_what_slows_the_step_and_tells_of_wrong_gradients(folder, norm, tmp_path):
    """Both kernels differ from the one that was measured, as a kernel may at home in a model."""
    for name in ("slow", "wrong"):
        shutil.copytree(norm, tmp_path / name)
    right = (folder / "norm.py").read_text()
    write(
        tmp_path,
        "slow/code/user/norm.py",
        "import time\n" + right.replace("return", "time.sleep(0.1); return"),
    )
    write(tmp_path, "wrong/code/user/norm.py", right.replace("x.square()", "x.detach().square()"))
    script = ["--local", "--json", "--", "python", "train.py"]
    slow = json.loads(succeed(folder, "apply", tmp_path / "slow", *script))
    assert (slow["replaced"], slow["speedup"]) == ([], 1) and "slower" in slow["left_out"][0]["reason"]
    wrong = cli(folder, "apply", tmp_path / "wrong", *script)
    assert wrong.returncode == 1 and json.loads(wrong.stdout)["agrees"] is False
    assert "the gradients changed" in wrong.stderr


def test_apply_in_python_and_undo(norm, example):
    model, x = example["Model"]().to(DEVICE), torch.randn(64, 128, device=DEVICE)
    other, own, before = copy.deepcopy(model), example["Norm"].forward, list(model.state_dict())
    applied = slurmbench.apply(model, norm)
    assert applied.replaced == [{"name": "Norm", "variant": "mine"}]
    for each in (model, other):
        each(x).square().sum().backward()
    assert applied.calls == {"Norm": 2}  # none of them the copy's
    for mine, theirs in zip(model.parameters(), other.parameters(), strict=True):
        torch.testing.assert_close(mine.grad, theirs.grad, rtol=1e-3, atol=1e-4)
    with torch.no_grad():
        torch.testing.assert_close(model(x[:5]), other(x[:5]))  # a shape that was not measured
        model.double()(x.double())
    assert (applied.calls, applied.fallbacks) == ({"Norm": 4}, {"Norm": 2})
    assert list(model.state_dict()) == before and pickle.dumps(model.head)
    applied.undo()
    model(x.double())
    assert example["Norm"].forward is own and applied.calls == {"Norm": 4}


def test_a_default_device_does_not_reach_our_own_tensors(norm, example):
    """Any tensor that followed it would be on the meta device, and have no values."""
    model, x = example["Model"]().to(DEVICE), torch.randn(64, 128, device=DEVICE)
    expected = model(x), model(x[:5])
    with torch.device("meta"):
        applied = slurmbench.apply(model, norm)
        found = model(x), model(x[:5])
    applied.undo()
    torch.testing.assert_close(found, expected)
    assert applied.calls == {"Norm": 4}, applied.reasons


def test_a_function_is_replaced_only_within_the_model_and_under_checkpointing(folder, example, tmp_path):
    """The results are given a baseline that is slow, so that the variant wins whatever the machine does."""
    write(folder, "gelu.py", "import torch\ndef forward(x): return x * (1 + torch.erf(x / 2**0.5)) / 2")
    run = shutil.copytree(run_with(folder, "gelu", "{python: ../../gelu.py:forward}"), tmp_path / "run")
    rows = slurmbench.load(run)
    rows.loc[rows["variant"] == "model", "wall_ms"] = 1e3
    rows.to_parquet(run / "results.parquet")
    model, x = example["Model"]().to(DEVICE), torch.randn(64, 128, device=DEVICE)
    expected, own = torch.autograd.grad(model(x).sum(), model.parameters()), torch.nn.functional.gelu
    applied = slurmbench.apply(model, run)
    found = torch.autograd.grad(checkpoint(model, x, use_reentrant=False).sum(), model.parameters())
    torch.nn.functional.gelu(x)
    applied.undo()
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)
    assert applied.calls == {"gelu": 4} and torch.nn.functional.gelu is own


def test_a_model_that_was_edited_keeps_its_own_code(folder, norm, tmp_path):
    edited = write(tmp_path, "edited.py", (folder / "train.py").read_text().replace("1e-6", "0.5"))
    model, x = runpy.run_path(str(edited))["Model"]().to(DEVICE), torch.randn(64, 128, device=DEVICE)
    expected = model(x)
    applied = slurmbench.apply(model, norm)
    assert torch.equal(model(x), expected)
    assert applied.fallbacks == {"Norm": 2} and "differs" in applied.reasons["Norm"]
    applied.undo()
