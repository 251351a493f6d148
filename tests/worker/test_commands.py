"""Programs of their own as variants."""

import sys
from pathlib import Path

import pytest
from harness import by_variant, measure, write

FIXTURES = Path(__file__).with_name("fixtures")

PROGRAM = """
    import array, sys
    mode, source, target = sys.argv[1:]
    if mode == "text":
        open(target, "w").write(" ".join(str(2 * float(word)) for word in open(source).read().split()))
    elif mode != "silent":
        values = array.array("f", open(source, "rb").read())
        factor = 3 if mode == "wrong" else 2
        open(target, "wb").write(array.array("f", [factor * x for x in values[mode == "short":]]).tobytes())
"""
TEXT_FILES = """
    import numpy
    def write(tensor, path): numpy.savetxt(path, tensor.numpy())
    def read(path): return numpy.loadtxt(path)
"""


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    write(folder, "program.py", PROGRAM)
    write(folder, "text.py", TEXT_FILES)
    write(folder, "Makefile", "figure:\n\techo took $(TILE) us > figure\n")
    write(folder, "figure", "took 999 us, left by an earlier make\n")
    variants = {
        mode: {"command": [sys.executable, "-S", "program.py", mode, "{input0}", "{output0}"]}
        for mode in ("raw", "text", "wrong", "short", "silent")
    }
    variants["text"] |= {"writer": "text.py:write", "reader": "text.py:read"}
    pattern = {"time_pattern": r"took (\S+) us", "time_unit": "us"}
    variants |= {
        "made": {"build": "make TILE={tile}", "command": "cat figure", "params": {"tile": 8}} | pattern,
        "literal": {"command": "echo {word} took {size} us", "params": {"word": "; exit 1 #"}} | pattern,
        "separator": {"command": "echo took 1,234.5 us"} | pattern,
        "piece": {"command": "echo took 1,234 us", "time_pattern": r"(\d+) us"},
        "twice": {"command": "echo took 1 us, took 2 us"} | pattern,
        "fails": {"command": "sh -c 'echo no luck; exit 3'"},
        "unbuilt": {"build": "make nothing", "command": "true"},
    }
    config = {"workload": f"{FIXTURES}/scale.py", "grid": {"size": 10}, "variants": variants}
    return by_variant(measure(folder, config, "measure.max_time=0.02"))


@pytest.mark.parametrize(
    ("name", "status", "detail"),
    [
        ("raw", "ok", ""),
        ("text", "ok", ""),
        ("wrong", "incorrect", "rel_error 0.5 is over"),
        ("short", "incorrect", "has 36 bytes, and [10] of torch.float32 takes 40"),
        ("silent", "incorrect", "wrote no {output0}"),
        ("made", "unchecked", ""),
        ("separator", "crashed", "took '1,234.5'"),
        ("piece", "crashed", "took '234' from 'took 1,234 us'"),
        ("twice", "crashed", "matches 2 times"),
        ("fails", "crashed", "status 3\nno luck"),
        ("unbuilt", "build_failed", "No rule to make target"),
    ],
)
def test_status(rows, name, status, detail):
    assert rows[name]["status"] == status, rows[name]["detail"]
    assert detail in (rows[name]["detail"] or "")


def test_the_printed_figure_is_the_time(rows):
    assert (rows["made"]["timer"], rows["raw"]["timer"]) == ("printed", "process")
    assert [rows[name]["time_ms"] for name in ("made", "literal")] == pytest.approx([0.008, 0.010])
    assert rows["made"]["rel_error"] is None
