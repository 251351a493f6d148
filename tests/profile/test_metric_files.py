"""Numbers in each locale, files that are not metrics, and the names a config may ask for."""

import random

import pytest

from slurmbench import InputError
from slurmbench._model.columns import COUNTERS, METRICS
from slurmbench._model.metric_names import check_name, tool_of
from slurmbench._profile.output import read_metrics
from slurmbench._profile.portable import FORMULAS

HEADER = '"ID","Process ID","Kernel Name","Section Name","Metric Name","Metric Unit","Metric Value"\n'
LOCALES = {"C": ("", "."), "en": (",", "."), "de": (".", ","), "fr": ("\u202f", ","), "ch": ("'", ".")}


def read_ncu(tmp_path, *cells, unit="byte"):
    rows = [
        f'"0","1","kernel","section","x__{index}.sum","{unit}","{cell}"\n' for index, cell in enumerate(cells)
    ]
    (tmp_path / "ncu.csv").write_text(HEADER + "".join(rows), encoding="utf-8")
    (launch,), _ = read_metrics(tmp_path / "ncu.csv")
    return launch.readings


@pytest.mark.parametrize("locale", LOCALES)
def test_any_locale_gives_the_right_numbers_or_says_it_is_ambiguous(tmp_path, locale):
    thousands, point = LOCALES[locale]
    rng = random.Random(0)
    for _ in range(200):
        digits = [rng.choice([0, 2]) for _ in range(rng.randint(1, 4))]
        values = [round(10 ** rng.uniform(-1, 10), places) for places in digits]
        cells = [
            f"{value:,.{places}f}".translate({ord(","): thousands, ord("."): point})
            for value, places in zip(values, digits, strict=True)
        ]
        if locale == "de" and not any(digits) and 1000 <= max(values) < 1e6:
            with pytest.raises(InputError, match="ambiguous"):
                read_ncu(tmp_path, *cells)
        else:
            assert [one.value for one in read_ncu(tmp_path, *cells)] == values


@pytest.mark.parametrize(
    ("unit", "value", "base"),
    [
        ("Gbyte/second", 2.5e9, "byte/s"),
        ("Tbyte/s", 2.5e12, "byte/s"),
        ("msecond", 2.5e-3, "s"),
        ("cycle/nsecond", 2.5e9, "cycle/s"),
        ("sector/us", 2.5e6, "sector/s"),
        ("Kbyte/block", 2500, "byte/block"),
        ("Mhz", 2.5e6, "cycle/s"),
    ],
)
def test_ncu_units(tmp_path, unit, value, base):
    (reading,) = read_ncu(tmp_path, "2.50", unit=unit)
    assert (reading.value, reading.unit) == (value, base)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no table"),
        (b"a,b\n1,2\n", "no table"),
        (random.Random(0).randbytes(4096), "no table"),
        (b"==ERROR== LaunchFailed\n", "error log: LaunchFailed"),
        (HEADER.encode(), "no table"),
        (
            b'"Device","Kernel","Invocations","Metric Name","Metric Description","Min","Max","Avg"\n'
            b'"V100 (0)","k",1,"ipc","IPC",1,50,1,50,1,50\n',
            "decimal comma",
        ),
    ],
    ids=["empty", "other csv", "binary", "error", "header only", "nvprof with decimal commas"],
)
def test_other_files_are_refused(tmp_path, content, cause):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_metrics(tmp_path / "file")


@pytest.mark.parametrize("name", ["missing.csv", "."])
def test_a_path_that_cannot_be_read_is_bad_input(tmp_path, name):
    with pytest.raises(InputError, match=r"No such file|Is a directory"):
        read_metrics(tmp_path / name)


def test_portable_and_native_names_pass():
    for name in [*METRICS, "gld_efficiency", "ipc", "warps_launched", "dram__bytes.sum", "regex:sm__inst.*"]:
        assert check_name(name) is None


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("achived_occupancy", "achieved_occupancy"),
        ("SM_Efficiency", "sm_efficiency"),
        ("gld_througput", "gld_throughput"),
        ("gld_eficiency", "gld_efficiency"),
        ("l2_hitrate", "l2_hit_rate"),
    ],
)
def test_a_misspelt_name_gets_the_nearest(typed, meant):
    with pytest.raises(ValueError, match=f"Did you mean '{meant}'"):
        check_name(typed)


@pytest.mark.parametrize("tool", FORMULAS)
def test_every_counter_is_made_of_the_tools_own_metrics(tool):
    assert {tool_of(native) for name in COUNTERS for native in FORMULAS[tool][name][0].natives} == {tool}
