"""`slurmbench init` where there is a cluster to ask."""

import os

import pandas as pd
import pytest
import yaml
from harness import cli

pytestmark = [pytest.mark.slurm, pytest.mark.slow]


def test_the_starter_fits_the_cluster(cluster, tmp_path):
    environment = os.environ | cluster.env

    def init(name):
        assert cli(tmp_path, "init", name, env=environment).returncode == 0
        slurm = yaml.safe_load((tmp_path / name / "benchmark.yaml").read_text())["slurm"]
        return slurm["partition"], slurm["gres"]

    assert init("with-gpus") == ("gpu", "gpu:V100:1")

    # The sandbox's GPUs are only names, so the job that can run is one for a cluster without any.
    cluster("scontrol", "update", "PartitionName=gpu", "State=DOWN")
    assert init("without") == ("cpu", "none")
    done = cli(tmp_path, "run", "without/benchmark.yaml", "--set", "measure.max_time=0.01", env=environment)
    assert done.returncode == 0, done.stderr
    (results,) = tmp_path.glob("results/*/results.parquet")
    table = pd.read_parquet(results)
    assert list(table["status"]) == ["ok"] * 9
    assert table["job_id"].str.match(r"\d+").all()
