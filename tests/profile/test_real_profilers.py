"""The real nvprof and ncu, as far as they go without a GPU: their options, and printing saved profiles."""

import os
import re
import sqlite3
import struct
import subprocess
from contextlib import closing

import pytest

from slurmbench import InputError, SlurmbenchError
from slurmbench._model.columns import COUNTERS
from slurmbench._model.settings import Profile
from slurmbench._profile.attempt import split_at_marks
from slurmbench._profile.output import Output, read_metrics
from slurmbench._profile.records import with_counters
from slurmbench._profile.tools import MARK, choose

# CUPTI's ids on Volta, and the flag of a metric that overflowed.
METRIC_IDS = {
    "achieved_occupancy": 20971638,
    "sm_efficiency": 20971637,
    "gld_throughput": 20971548,
    "dram_read_bytes": 20971674,
    "tensor_precision_fu_utilization": 20971700,
}
EVENT_IDS = {"elapsed_cycles_sm": 100663345, "shared_ld_bank_conflict": 100663387}
EVENT_DOMAIN = 20971522
OVERFLOWED = 1
PROFILE_VERSION = 14

# A kernel, then its metrics and events in the order above. None is an overflow.
LAUNCHES = [
    (MARK, 0.01, 1.0, 0, 0, 0, 10, 0),
    ("_Z6scoresPf", 0.5, 80.0, 300 * 10**9, 4194304, 0, 3000, 7),
    ("_Z6outputPf", 0.25, 40.0, 100 * 10**9, 1000, 8, 1000, 5),
    (MARK, 0.01, 1.0, 0, 0, 0, 10, 0),
    ("_Z5fusedPf", 0.125, None, 2 * 10**9, 64, 3, 9000, 0),
]
WANTED = [*list(METRIC_IDS)[:4], "tensor_utilization", "shared_load_bank_conflicts"]


def printed(*command):
    environment = os.environ | {"LC_ALL": "C"}
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment, check=False
    ).stdout


@pytest.fixture(scope="module")
def saved_profile(nvprof, tmp_path_factory):
    """LAUNCHES in nvprof's own file format, which is SQLite with the tables named in its binary."""
    path = tmp_path_factory.mktemp("nvprof") / "profile.nvvp"
    with closing(sqlite3.connect(path)) as database:
        for statement in re.findall(rb"CREATE TABLE IF NOT EXISTS [^\0]*", nvprof.read_bytes()):
            database.execute(statement.decode())

        def add(table, **values):
            columns = database.execute(f"PRAGMA table_info({table})").fetchall()
            row = {
                name: bytes(16) if kind == "BLOB" else 0 for _, name, kind, *_ in columns if name != "_id_"
            }
            row |= values
            insert = f"INSERT INTO {table}({','.join(row)}) VALUES({','.join('?' * len(row))})"
            return database.execute(insert, list(row.values())).lastrowid

        kind = "CUPTI_ACTIVITY_KIND_"
        names = {name: add("StringTable", value=name) for name in {"V100", *(row[0] for row in LAUNCHES)}}
        add("Version", version=PROFILE_VERSION)
        add(kind + "DEVICE", name=names["V100"], computeCapabilityMajor=7, isCudaVisible=1)
        add(kind + "CONTEXT", contextId=1, computeApiKind=1, nullStreamId=7)
        for index, (kernel, *values) in enumerate(LAUNCHES, 1):
            where = {"contextId": 1, "streamId": 7, "gridId": index, "correlationId": index}
            add(
                kind + "KERNEL",
                name=names[kernel],
                start=index * 10,
                end=index * 10 + 5,
                cacheConfig=b"\0",
                **where,
            )
            for metric, value in zip(METRIC_IDS.values(), values, strict=False):
                packed = struct.pack("d" if isinstance(value, float) else "Q", value or 0)
                flags = OVERFLOWED if value is None else 0
                add(kind + "METRIC", id=metric, value=packed, flags=flags, correlationId=index)
            for event, value in zip(EVENT_IDS.values(), values[len(METRIC_IDS) :], strict=True):
                add(kind + "EVENT", id=event, domain=EVENT_DOMAIN, value=value, correlationId=index)
        database.commit()
    return path


@pytest.fixture
def nvprof_launches(nvprof, saved_profile):
    return Output(printed(nvprof, "-i", saved_profile, "--csv", "--print-gpu-trace")).launches()


def test_what_nvprof_prints_becomes_each_cases_counters(nvprof, nvprof_launches, install):
    install(nvprof)
    profiler = choose(Profile(metrics=WANTED), 70)
    cases = split_at_marks(nvprof_launches, ["two", "one"], {"two", "one"}, complete=True)
    two, one = (with_counters(name, cases[name], profiler, []).model_dump() for name in ("two", "one"))

    # The launches of "two" take 3/4 and 1/4 of its time.
    expected = [0.4375, 0.7, 250e9, 4195304, 0.2, 12]
    assert [two[name] for name in WANTED] == pytest.approx(expected)
    assert (two["profiler"], two["profile_detail"]) == ("nvprof", None)
    kernels = {(row["launch"], row["kernel"]) for row in two["metrics"]}
    assert kernels == {(0, "scores(float*)"), (1, "output(float*)")}

    assert (one["achieved_occupancy"], one["sm_efficiency"]) == (0.125, None)
    assert "sm_efficiency: the counter overflowed" in one["profile_detail"]


def test_marks_that_do_not_match_the_cases_give_no_counters(nvprof_launches):
    assert split_at_marks(nvprof_launches, ["a"], {"a"}, complete=True) == {}
    assert split_at_marks(nvprof_launches, ["a", "b", "c"], {"a", "b", "c"}, complete=True) == {}


def test_after_a_crash_the_last_marked_case_is_not_trusted(nvprof_launches):
    assert list(split_at_marks(nvprof_launches, ["a", "b", "c"], {"a", "b"}, complete=False)) == ["a"]


@pytest.mark.parametrize("options", [[], ["--csv"]], ids=["text", "csv"])
def test_nvprofs_summaries(nvprof, saved_profile, options):
    output = Output(printed(nvprof, "-i", saved_profile, *options))
    launches = {launch.kernel: launch for launch in output.launches()}
    scores = launches["scores(float*)"]
    assert [scores.value(name) for name in WANTED] == pytest.approx(
        [0.5, 0.8, 300e9, 4194304, 0, 7], rel=1e-4
    )
    assert launches[MARK].value("elapsed_cycles_sm") == 10  # the average, not the total
    assert launches["fused(float*)"].value("sm_efficiency") is None
    assert "overflowed" in output.complaints()[0]


@pytest.mark.parametrize("whole_program", [False, True])
def test_nvprof_accepts_the_command_line(nvprof, install, tmp_path, whole_program):
    install(nvprof)
    command = choose(Profile(), 70).command(
        tmp_path, whole_program=whole_program, cold=True, clock_control="none"
    )
    events = command[command.index("--events") + 1]
    assert events == "elapsed_cycles_sm,shared_ld_bank_conflict,shared_st_bank_conflict"
    # nvprof reads its options in order and stops at the first bad one. With no driver it also stops
    # at the names of events or metrics, which come last.
    options = command[: command.index("--events")]
    assert "invalid option : --last" in printed(*options, "--last", "/bin/true")
    for names in (command[-4:-2], command[-2:]):
        assert "invalid option" not in printed(*options, *names, "/bin/true")


@pytest.mark.parametrize("whole_program", [False, True])
def test_ncu_accepts_the_command_line(ncu, install, tmp_path, whole_program):
    install(ncu)
    folder = tmp_path / "100%"
    folder.mkdir()
    command = choose(Profile(), 90).command(
        folder, whole_program=whole_program, cold=True, clock_control="none"
    )
    # ncu checks every option before it opens its log and looks for a driver.
    assert "option" not in printed(*command, "/bin/true")
    assert (folder / "ncu.log").exists()
    assert "option '--last'" in printed(*command, "--last", "/bin/true")


@pytest.mark.slow
@pytest.mark.parametrize(("arch", "chip"), [(75, "tu104"), (80, "ga100"), (90, "gh100")])
def test_ncu_has_every_counter(ncu, install, arch, chip):
    install(ncu)
    profiler = choose(Profile(), arch)
    assert (profiler.counters, profiler.notes) == (list(COUNTERS), [])
    bases = ",".join({native.partition(".")[0] for native in profiler.natives})
    listing = printed(ncu, "--chips", chip, "--query-metrics-mode", "suffix", "--metrics", bases)
    assert set(profiler.natives) <= set(listing.split())


def test_auto_takes_ncu_where_it_supports_the_gpu_and_else_nvprof(ncu, nvprof, install):
    install(ncu, nvprof)
    volta = "ncu" if "gv100" in printed(ncu, "--list-chips") else "nvprof"
    assert [choose(Profile(), arch).tool for arch in (61, 70, 90)] == ["nvprof", volta, "ncu"]
    assert choose(Profile(tool="nvprof"), 70).tool == "nvprof"
    with pytest.raises(SlurmbenchError, match=r"does not support compute capability 6\.1"):
        choose(Profile(tool="ncu"), 61)


def test_nvprof_alone_cannot_profile_a_new_gpu(nvprof, install):
    install(nvprof)
    with pytest.raises(
        SlurmbenchError, match=r"ncu is not installed; nvprof does not support .* 8\.0"
    ) as error:
        choose(Profile(), 80)
    assert "administrator" in error.value.tip


def test_native_names_go_to_their_own_tool(nvprof, install):
    install(nvprof)
    profiler = choose(Profile(metrics=["ipc", "registers", "dram__bytes.sum"]), 70)
    assert profiler.natives == ["elapsed_cycles_sm", "ipc"]
    assert profiler.notes == ["dram__bytes.sum is a metric of ncu, not of nvprof"]


@pytest.fixture(scope="module")
def ncu_report(ncu):
    """A report that comes with ncu: a transpose of 8192 x 8192 floats, with bank conflicts."""
    roots = [ncu.resolve().parent, ncu.resolve().parents[1]]
    pattern = "extras/samples/sharedBankConflicts/transposeCoalesced.ncu-rep"
    found = [path for root in roots for prefix in ("", "*/", "*/*/") for path in root.glob(prefix + pattern)]
    if not found:
        pytest.skip("this ncu comes without its sample reports")
    return found[0]


@pytest.mark.slow
@pytest.mark.parametrize("page", ["details", "raw"])
def test_ncus_text_and_csv_in_any_units_agree(ncu, ncu_report, page):
    def read(*options):
        (launch,) = Output(printed(ncu, "-i", ncu_report, "--page", page, *options)).launches()
        assert launch.kernel == "transposeCoalesced(float *, float *, int, int)"
        return {one.metric: one.value for one in launch.readings if one.metric != one.native}

    exact = read("--csv", "--print-units", "base")
    assert exact["shared_memory_bytes"] == 32 * 32 * 4
    assert 1e-3 < exact["duration"] < 1e-2
    if page == "raw":
        assert exact["dram_read_bytes"] == pytest.approx(8192 * 8192 * 4, rel=0.01)
    for options in (["--csv"], [], ["--print-units", "base"]):
        assert read(*options) == pytest.approx(exact, rel=0.005)


def test_a_binary_report_is_named_as_such(ncu_report, saved_profile):
    for report in (ncu_report, saved_profile):
        with pytest.raises(InputError, match="binary report"):
            read_metrics(report)
