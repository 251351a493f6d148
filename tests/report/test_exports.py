"""Tables as files, in which what users wrote stays text."""

import csv
import io
import re
from html import unescape

import pytest
from markdown_it import MarkdownIt
from synthetic import case, part

from slurmbench._analysis import words
from slurmbench._report import exports
from slurmbench._report.table import Column, Table
from slurmbench._report.tables import across, cases, summary
from slurmbench._report.tables.launches import launches


def of_text(text):
    return Table("t", "T", "", [Column(text, [text]), Column("x", [-1.5], 3)])


def times():
    rows = [case("a", 1 / 3, {"n": 8}), case("b", 2, {"n": 8}), case("a", 5, {"n": 16})]
    rows += [case("b", point={"n": 16}, status="crashed"), case("c", 5.001, {"n": 16})]
    return next(across.side_by_side(part(rows)))


def test_csv_keeps_full_precision_and_leaves_gaps_empty():
    assert exports.to_csv(times()) == f"n,a,b,c,unit\n8,{1 / 3!r},2.0,,ms\n16,5.0,crashed,5.001,ms\n"


def test_markdown_and_latex_mark_winners_and_ties():
    assert exports.to_markdown(times()).splitlines()[-2:] == [
        "| 8 | **0.3333** | 2.000 |  |",
        "| 16 | **5.000** = | crashed | **5.001** = |",
    ]
    *latex, note, _ = exports.to_latex(times()).splitlines()
    assert "Time (ms). Median time of one call. Bold is the fastest" in note and not note.startswith("%")
    assert latex[-7:-2] == [
        r"\multicolumn{4}{c}{Time (ms)} \\",
        r"n & a & b & c \\",
        r"\midrule",
        r"8 & \textbf{0.3333} & 2.000 &  \\",
        r"16 & \textbf{5.000} = & crashed & \textbf{5.001} = \\",
    ]


def test_a_table_whose_columns_are_variants_names_its_unit_in_every_format():
    rows = [case("unit", 1, {"n": n}, flop_count=1e9, total_ms=2) for n in (1, 2)]
    for table, unit in zip(across.side_by_side(part(rows)), ["ms", "ms", "TFLOP/s"], strict=True):
        assert [row["unit of the values"] for row in csv.DictReader(io.StringIO(exports.to_csv(table)))] == [
            unit
        ] * 2
        assert unit in exports.to_markdown(table).splitlines()[0]
        assert unit in exports.to_latex(table).partition(r"\toprule")[2]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+2", "@SUM(A1)", "\t=1", " =1"])
def test_csv_holds_no_formula(text):
    assert list(csv.reader(io.StringIO(exports.to_csv(of_text(text))))) == [
        [f"'{text}", "x"],
        [f"'{text}", "-1.5"],
    ]


@pytest.mark.parametrize(
    "text", ["a|b", "<b>x</b>", "*x* _y_ __z__ a_b", "[x](y) ![x](y)", "`x` ~~y~~", r"a\|b\\", "&amp; $x$"]
)
def test_markdown_renders_as_the_text_itself(text):
    page = MarkdownIt().enable(["table", "strikethrough"]).render(exports.markdown_rows(of_text(text)))
    cells = re.findall(r"<t[hd](?: [^>]*)?>([^<]*)</t[hd]>", page)
    assert list(map(unescape, cells)) == [text, "x", text, "-1.50"]


@pytest.mark.parametrize(
    ("text", "escaped"),
    [
        ("a_b & 5% #1 $x$", r"a\_b \& 5\% \#1 \$x\$"),
        (r"\input{f}", r"\textbackslash{}input\{f\}"),
        ("~^<>|", r"\textasciitilde{}\textasciicircum{}\textless{}\textgreater{}\textbar{}"),
        ("[1]*", "{[}1{]}{*}"),
        ("run --case\n\nx", "run -{}-case x"),
        ("é µ 日", r"é $\mu$ \textless{}U+65E5\textgreater{}"),
    ],
)
def test_latex_is_escaped(text, escaped):
    lines = exports.to_latex(of_text(text)).splitlines()
    assert rf"{escaped} & -1.50 \\" in lines


def test_a_variant_s_table_converts_units():
    measured = {"peak_memory_bytes": 3 * 2**20, "achieved_occupancy": 0.25, "gld_throughput": 2e9}
    (table,) = cases.per_variant(part([case("v", 2, params={"tile": 16}, **measured)]), {})
    shown = {column.title: column.texts[0] for column in table.columns}
    expected = {"memory (MiB)": "3.00", "achieved_occupancy (%)": "25.0", "gld_throughput (GB/s)": "2.00"}
    assert shown.items() >= expected.items()
    assert float(shown["95% low"]) < float(shown["time (ms)"]) == 2 < float(shown["95% high"])
    assert "sm_efficiency (%)" not in shown
    assert "tile=16" in table.caption


def test_every_setting_has_its_speedup_over_the_library():
    rows = [case("v", time, params={"tile": time}) for time in (1, 4)]
    rows += [case("torch", 2), case("torch_wrong", status="incorrect")]
    libraries = {name: {"library": True} for name in ("torch", "torch_wrong")}
    table = summary.summary(part(rows, variants=libraries), {})
    shown = {column.title: column.texts for column in table.columns}
    assert shown["variant"] == ["v (tile=1)", "torch", "v (tile=4)", "torch_wrong"]
    assert shown["speedup over library"] == ["2.00", "", "0.500", ""]


@pytest.mark.parametrize(
    ("ms", "text"), [(0.00123, "1.23 µs"), (0.99996, "1.00 ms"), (99.96, "100 ms"), (999.6, "1.00 s")]
)
def test_durations_round_before_they_choose_a_unit(ms, text):
    assert words.duration(ms) == text


def test_sustained_load_preparation_and_autotuning_are_shown_where_present():
    measured = {"sustained_ms": 2.3, "energy_j": 1.5, "power_w": 650, "prepare_ms": 40}
    rows = [case("v", 2, {"n": n}, autotuned='{"add": {"BLOCK": 64}}', **measured) for n in (1, 2)]
    run = part([*rows, case("plain")])
    shown, plain = (
        {each.title: each.texts[0] for each in table.columns} for table in cases.per_variant(run, {})
    )
    expected = {"sustained (ms)": "2.300", "energy (J)": "1.50", "power (W)": "650", "prepare (ms)": "40.0"}
    assert dict(shown.items() - plain.items()).items() >= (expected | {"autotuned": "add: BLOCK=64"}).items()
    assert not plain.keys() & {*expected, "autotuned"}
    assert {table.name: table.unit for table in across.side_by_side(run)} == {
        "time": "ms",
        "sustained": "ms",
        "energy": "J",
    }


def test_launches_can_be_filtered_by_the_dtype_of_their_case():
    point = {"n": 1, "dtype": "float32"}
    rows = [case("wide", 2, point), case("half", 1, point, override={"dtype": "float16"})]
    metrics = [
        (row["case_id"], "trace", launch, "k", name, name, 0.5, "")
        for row, count in zip(rows, (2, 1), strict=True)
        for launch in range(count)
        for name in ("duration", "time_share")
    ]
    (table,) = launches(part(rows, metrics=metrics))
    known = {column.title: column.cells for column in table.unshown}
    assert (known["dtype"], known["status"]) == (["float32", "float32", "float16"], ["ok"] * 3)
    assert "time (ms)" not in known  # a filter on time means the launch's own
