"""Which charts a run gets, what they plot, and that their files can be read."""

import io

import numpy as np
import pytest
from harness import ROOT
from inspection import all_flaws, drawn, panels, plotted, texts, written
from matplotlib import cycler, rc_context
from PIL import Image
from synthetic import PEAK_BYTES, PEAK_FLOPS, case, grid, measured, part, random_run, save

import slurmbench
from slurmbench._report import figures
from slurmbench._report.build import build, figures_of


def attention(rates, points):
    return [
        measured(name, point, rate, seed=index)
        for point in points
        for index, (name, rate) in enumerate(rates.items())
    ]


@pytest.fixture(scope="module")
def sweep():
    rows = attention({"naive": 1, "tiled": 9, "torch": 40}, grid(seq_len=[256, 1024, 4096], head_dim=[64]))
    return rows, drawn(part(rows, baseline="naive"))


def test_figures_follow_what_varied_and_was_measured(sweep):
    curves = [f"{name}-seq_len" for name in ("latency", "speedup", "tflops", "calls", "memory")]
    assert list(sweep[1]) == ["overview", *curves, "roofline", "counters", "throughputs", "error"]
    assert all_flaws(sweep[1]) == {}


def test_latency_plots_the_medians_and_their_intervals(sweep):
    rows, (panel,) = sweep[0], panels(sweep[1]["latency-seq_len"])
    naive = [row for row in rows if row["variant"] == "naive"]
    assert plotted(panel)["naive"] == [(row["point"]["seq_len"], row["time_ms"]) for row in naive]
    interval = panel.traces[0].low[0], panel.traces[0].high[0]
    assert interval == pytest.approx((naive[0]["time_low_ms"], naive[0]["time_high_ms"]), rel=1e-12)
    assert (panel.x.log, panel.y.log, panel.y.label) == (True, True, "time (ms)")
    rate = panels(sweep[1]["tflops-seq_len"])[0].traces[0]
    assert rate.low[0] < rate.y[0] < rate.high[0]


def test_in_the_png_a_mark_lies_at_the_labels_of_its_values():
    """In the second panel too, which has its y axis from the first."""
    times = {(1, 7): 1, (1, 70): 100, (1, 700): 10, (2, 7): 1000, (2, 70): 10, (2, 700): 100}
    chart = drawn(part([case("v", time, {"d": d, "n": n}) for (d, n), time in times.items()]))["latency-n"]
    figure = figures.figure(chart)
    shown = texts(figure)
    image = np.asarray(Image.open(io.BytesIO(figures.files(chart, [])["png"])))

    def centre(labels, text):
        (label,) = [each for each in labels if each.get_text() == text and each in shown]
        return label.get_window_extent().corners().mean(axis=0)

    def colour(d, n, time):
        x, _ = centre(figure.axes[d - 1].get_xticklabels(), str(n))
        _, y = centre(figure.axes[0].get_yticklabels(), f"{time:,}")
        return bytes(image[len(image) - round(y + 2), round(x), :3]).hex()

    assert {colour(*place, time) for place, time in times.items()} == {"0072b2"}
    assert colour(2, 700, 1) != "0072b2"


def test_figures_are_matplotlib_s_own_and_take_the_user_s_style(tmp_path):
    folder = save(tmp_path / "run", [case("v", n, {"n": n}) for n in (1, 2)])
    with rc_context({"font.size": 11, "axes.prop_cycle": cycler(color=["#ff0000"])}):
        found = figures_of([folder])
    assert list(found) == ["overview", "latency-n", "calls-n"]
    (axes,) = found["latency-n"].axes
    (line,) = axes.lines
    assert (line.get_label(), line.get_xydata().tolist(), line.get_color()) == (
        "v",
        [[1, 1], [2, 2]],
        "#ff0000",
    )
    assert min(each.get_size() for each in texts(found["latency-n"])) == 11


def test_the_files_take_the_matplotlibrc_of_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "matplotlibrc").write_text("figure.facecolor: ff0000\n")
    page = build([save(tmp_path / "run", [case("v")])], []).page
    assert Image.open(page.with_name("overview.png")).getpixel((0, 0))[:3] == (255, 0, 0)


def test_the_roofline_has_the_measured_ceilings(sweep):
    naive, *_, roof, slope = plotted(panels(sweep[1]["roofline"])[0]).values()
    assert roof[0] == slope[1] == pytest.approx((PEAK_FLOPS / PEAK_BYTES, PEAK_FLOPS / 1e12))
    row = sweep[0][0]
    intensity = row["flop_count"] / (row["dram_read_bytes"] + row["dram_write_bytes"])
    assert naive[0] == pytest.approx((intensity, row["tflops"]))


def test_a_variant_keeps_its_look(sweep):
    traces = [trace for chart in sweep[1].values() for panel in panels(chart) for trace in panel.traces]
    looks = {(t.name, t.look.colour, t.look.marker) for t in traces if t.name in ("naive", "tiled", "torch")}
    assert len(looks) == len({colour for _, colour, _ in looks}) == len({marker for *_, marker in looks}) == 3


def test_every_figure_names_the_axes_that_do_not_vary(sweep):
    assert [name for name, chart in sweep[1].items() if "head_dim=64" not in chart.subject] == []
    assert "head_dim=64" in written(sweep[1]["error"])


def test_every_curve_has_every_shape():
    shapes = [(1, 8), (1, 16), (2, 16), (2, 32)]
    found = drawn(part([case("v", n * d, {"n": n, "d": d}) for n, d in shapes]))
    for name in ("latency-n", "latency-d"):
        assert sorted(y for panel in panels(found[name]) for _, y in plotted(panel)["v"]) == [8, 16, 32, 64]


def test_a_file_says_how_many_panels_it_leaves_out():
    chart = drawn(part([case("v", 1, point) for point in grid(n=[1, 2], d=range(50))]))["latency-n"]
    assert len(panels(chart)) == 50
    assert "24of50panels" in written(chart)


def test_the_overview_says_why_it_is_not_at_the_largest_point():
    rows = [case(name, n, {"n": n}) for name in ("base", "v") for n in (1, 2)]
    rows += [case("base", point={"n": n}, status="out_of_memory") for n in (4, 8)]
    rows += [case("v", 4, {"n": 4}), case("v", point={"n": 8}, status="timeout")]
    overview = drawn(part(rows, baseline="base"))["overview"]
    assert overview.note == (
        "n=2 is not the largest point: at n=4, base ran out of memory. "
        "No case has a time at n=8: base ran out of memory; v timed out."
    )
    assert overview.note.replace(" ", "") in written(overview)
    assert [band.heading for band in overview.bands] == ["n=2", "n=1", "n=4", "n=8"]
    assert panels(overview)[2].remarks == [(1, "out_of_memory")]


def test_axes_that_move_together_share_an_x_axis():
    found = drawn(part([case("v", n, {"batch": n // 8, "n": n}) for n in (8, 32, 64)]))
    assert list(found) == ["overview", "latency-batch, n", "calls-batch, n"]
    assert [text for _, text in panels(found["latency-batch, n"])[0].x.ticks] == ["1, 8", "4, 32", "8, 64"]


def test_an_axis_of_names_gives_panels_unless_it_is_the_only_one():
    found = drawn(part([case("v", 1, point) for point in grid(n=[1, 2], kind=["a", "b"])]))
    assert list(found) == ["overview", "latency-n", "calls-n"]
    assert [panel.title for panel in panels(found["latency-n"])] == ["kind=a", "kind=b"]
    assert "latency-kind" in drawn(part([case("v", 1, point) for point in grid(kind=["a", "b"])]))


def test_long_names_are_whole():
    names = [f"{'long_' * 12}{middle}{'_name' * 12}" for middle in "ab"]
    settings = grid(rows_of_a_block_of_threads=[64], columns_of_a_block_of_threads=[16, 32], stages=[2, 3])
    for rows in (
        [case(name, 1, point) for name in names for point in grid(n=[1, 2], layout=names)],
        [case("v", 1, {"inputs": name}) for name in names],
        [case("v", 1, params=each | {"mode": name}) for each in settings for name in names],
    ):
        found = drawn(part(rows))
        assert all_flaws(found) == {}
        curve = next(
            (chart for name, chart in found.items() if name.startswith("latency")), found["overview"]
        )
        assert all(name in written(curve) for name in names)


def test_a_failed_case_is_not_drawn():
    rows = [case("v", n, {"n": n}) for n in (1, 2, 3)]
    rows[1]["status"] = "incorrect"
    assert plotted(panels(drawn(part(rows))["latency-n"])[0]) == {"v": [(1, 1), (3, 3)]}


def test_a_line_under_another_still_shows():
    rows = [case(name, n * time, {"n": n}) for name, time in (("a", 1), ("b", 1), ("c", 3)) for n in (1, 2)]
    under, over, apart = panels(drawn(part(rows))["latency-n"])[0].traces
    assert under.look.weight > over.look.weight == apart.look.weight


def test_one_param_gives_a_curve_and_two_a_heat_map():
    rows = [case("one", time, params={"tile": tile}) for tile, time in ((8, 3), (16, 1), (32, 2))]
    rows += [case("one", params={"tile": 64}, status="incorrect")]
    rows += [case("two", each["a"] * 10 + each["b"], params=each) for each in grid(a=[1, 2], b=[3, 4, 5])]
    found = drawn(part(rows))
    (curve,), (heat,) = panels(found["tuning-tile"]), panels(found["tuning-map-two"])
    assert plotted(curve) == {"one": [(8, 3), (16, 1), (32, 2)], "best or tied": [(16, 1)]}
    assert curve.title == "one is incorrect at tile=64"
    cells = {(cell.x, cell.y): cell.text for cell in heat.cells}
    assert cells == {(a, b): f"{a + 1}{b + 3}.0" for a in range(2) for b in range(3)}


@pytest.mark.parametrize("best", range(0, 144, 29))
def test_a_heat_map_has_the_best_setting_and_names_the_wrong_ones(best):
    settings = grid(a=range(4), b=range(4), c=range(3), d=range(3))
    rows = [case("v", 1 if index == best else 2, params=each) for index, each in enumerate(settings)]
    for row, each in zip(rows, settings, strict=True):
        if (each["a"], each["b"]) == (0, 1) or list(each.values()) == [0, 2, 0, 0]:
            row["status"] = "incorrect"
    chart = drawn(part(rows))["tuning-map-v"]
    cells = {(cell.y, cell.x): cell for cell in panels(chart)[0].cells}
    (boxed,) = [place for place, cell in cells.items() if cell.boxed]
    assert (boxed, cells[boxed].text) == ((settings[best]["a"], settings[best]["b"]), "1.00")
    assert (cells[0, 1].text, cells[0, 2].text) == ("wrong", "2.00\N{DAGGER}")
    assert "best:" + ",".join(f"{key}={value}" for key, value in settings[best].items()) in written(chart)


def test_phases_stack_to_the_total():
    row = case("v", 2, alloc_ms=1, to_device_ms=4, kernel_ms=2, to_host_ms=3, total_ms=10)
    (panel,) = panels(drawn(part([row]))["phases"])
    assert [(*bar.starts, *bar.x) for bar in panel.traces] == [(0, 10), (10, 40), (50, 20), (70, 30)]
    assert panel.y.ticks == [(0, "v: 10.0 ms")]


def test_names_are_not_read_as_math_or_hidden():
    names = [r"$\nosuch{x}$", "_private", "日本"]
    chart = drawn(part([case(name, n, {"$n$": n}) for name in names for n in (1, 2)]))["latency-$n$"]
    with rc_context({"svg.fonttype": "none"}):
        svg = figures.files(chart, ["svg"])["svg"].decode()
    assert all(f">{text}</text>" in svg for text in [*names, "$n$"])


def test_thirty_variants_are_all_drawn_and_legible():
    rates = {f"a_rather_long_variant_name_{index}x": 1 + index for index in range(30)}
    found = drawn(part(attention(rates, grid(seq_len=[256, 1024, 4096], head_dim=[64]))))
    found = {name: found[name] for name in ("overview", "latency-seq_len", "roofline")}
    assert all_flaws(found) == {}
    for text in map(written, found.values()):
        assert all(name in text for name in rates)


@pytest.mark.parametrize("seed", range(300, 304))
def test_any_run_gives_legible_figures(seed):
    rows, options = random_run(seed)
    found = drawn(part(rows, **options))
    assert bool(found) == any(row["status"] in ("ok", "unchecked") for row in rows)
    assert all_flaws(found) == {}


def test_few_bank_conflicts_are_not_labelled_as_none():
    rows = attention({"naive": 1, "tiled": 9}, grid(seq_len=[256], head_dim=[64]))
    for row, count in zip(rows, [16_384, 0], strict=True):
        row["shared_load_bank_conflicts"] = count
    found = drawn(part(rows, baseline="naive"))
    assert [text for trace in panels(found["throughputs"])[-1].traces for text in trace.texts] == [
        "0",
        "0.0164",
    ]


def test_a_file_leaves_out_panels_of_one_point_first():
    figure = slurmbench.figures(ROOT / "results/example")["latency-seq_len"]
    titles = {axes.get_title() for axes in figure.axes}
    assert titles == {f"head_dim={size}" for size in (256, 512, 1024, 2048)}
