"""The stopping rule, the median's interval, and the order in which variants are called."""

import itertools
import random

import pytest
from harness import measure, write
from scipy.stats import binom

from slurmbench._config.schema import Measure
from slurmbench._host.cpu import granted_cores
from slurmbench._measure.timers import Sample
from slurmbench._model.stats import median_interval
from slurmbench._schedule import sampling


@pytest.mark.parametrize("count", [6, 7, 9, 20, 101, 1000])
def test_the_interval_is_the_narrowest_that_covers_95_percent(count):
    low, high = median_interval(range(count))
    assert low + high == count - 1
    assert 2 * binom.cdf(low, count, 0.5) <= 0.05 < 2 * binom.cdf(low + 1, count, 0.5)


def test_no_interval_under_six_samples():
    columns, flags = sampling.summary([1, 2, 3, 4, 5])
    assert (columns["time_ms"], "time_low_ms" in columns, flags) == (3000, False, ["few_samples"])


def test_stopping():
    generator = random.Random(0)
    steady, noisy = ([Sample(generator.gauss(1, spread), 1) for _ in range(30)] for spread in (0.001, 0.3))
    limits = Measure(max_time=2)
    assert sampling.is_enough(steady, rounds=3, spent=0.1, wall=0.01, measure=limits)
    assert not sampling.is_enough(steady, rounds=1, spent=0.1, wall=0.01, measure=limits)
    assert not sampling.is_enough(noisy, rounds=3, spent=1.9, wall=0.01, measure=limits)
    assert sampling.is_enough(noisy, rounds=3, spent=2, wall=0.01, measure=limits)
    assert sampling.is_enough(noisy, rounds=3, spent=0.2, wall=0.0005, measure=limits)
    assert sampling.summary([sample.seconds for sample in noisy])[1] == ["noisy"]


def test_samples_that_waited_for_a_core_are_dropped_when_others_remain():
    calm, starved = [Sample(1, 1)] * 6, [Sample(9, 9, starved=True)] * 20
    assert sampling.usable(starved + calm) == calm
    assert len(sampling.usable(starved + calm[:5])) == 25


def test_variants_take_turns_with_their_own_threads(tmp_path):
    kernel = f"""
        import torch
        def forward(q, k, v, tag):
            print(tag, torch.get_num_threads(), file=open({str(tmp_path / "calls")!r}, "a"))
            return torch.nn.functional.scaled_dot_product_attention(q, k, v)
    """
    write(tmp_path, "k.py", kernel)
    variants = {
        tag: {"python": "k.py:forward", "device": "cpu", "params": {"tag": tag, "threads": threads}}
        for tag, threads in {"a": 1, "b": "all", "c": 9999}.items()
    }
    rows = measure(tmp_path, {"grid": {"seq_len": 8, "head_dim": 4}, "variants": variants})
    turns = [line for line, _ in itertools.groupby((tmp_path / "calls").read_text().splitlines())]
    # The first checks, then at least one round each, then the last checks.
    assert turns[:4] == ["a 1", f"b {granted_cores()}"] * 2 and len(turns) >= 6
    assert [row.get("cpu_threads") for row in rows] == [1, granted_cores(), None]
    assert rows[2]["status"] == "skipped" and "9999 threads" in rows[2]["detail"]
