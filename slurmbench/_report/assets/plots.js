// Turns one panel of a chart (see chart.py) into Plotly's traces and layout.

const VISIBLE = 1.02; // a narrower interval would be a speck
// The colours that would vanish on dark paper.
const ON_DARK = {
  "#222222": "#e4e7eb",
  "#6b6b6b": "#a0a9b5",
  "#444444": "#b9b9b9",
  "#332288": "#9d8cff",
  "#882255": "#e0609f",
  "#0072B2": "#2f94dc",
};

const inkOf = (look) => (root.matches(".dark:not(.printing)") && ON_DARK[look.colour]) || look.colour;

function valueText(scale, value) {
  const tick = scale.ticks.find(([at]) => at === (scale.named ? Math.round(value) : value));
  return tick ? tick[1] : numberText(value, 4);
}

function hoverText(panel, trace, index) {
  const [low, high] = [trace.low?.[index], trace.high?.[index]];
  const [x, y] = [
    [panel.x, trace.x],
    [panel.y, trace.y],
  ].map(([scale, values]) => valueText(scale, values[index]));
  const rows = panel.y.named;
  const interval = low > 0 && high > 0 && `95% interval: ${numberText(low, 4)} to ${numberText(high, 4)}`;
  const name = rows && y.startsWith(trace.name) ? y : trace.name;
  return tooltip([
    name,
    trace.notes?.[index],
    `${panel.x.label}: ${x}`,
    !rows && `${panel.y.label}: ${y}`,
    interval,
  ]);
}

function plotlyTraces(panel, trace) {
  const { look, x, y } = trace;
  const [colour, rows] = [inkOf(look), panel.y.named];
  const made = {
    x,
    y,
    name: escaped(trace.name ?? ""),
    cliponaxis: false,
    hoverinfo: trace.name ? "text" : "skip",
  };
  made.hovertext = x.map((_, index) => hoverText(panel, trace, index));
  const values = rows ? x : y;
  const wide = values.map(
    (_, index) => trace.low?.[index] > 0 && trace.high[index] > VISIBLE * trace.low[index],
  );
  if (wide.includes(true)) {
    const reach = (ends) => values.map((value, index) => (wide[index] ? Math.abs(ends[index] - value) : 0));
    made[rows ? "error_x" : "error_y"] = {
      array: reach(trace.high),
      arrayminus: reach(trace.low),
      width: 0,
      thickness: 1.3,
      color: rows ? colourOf("ink") : colour,
    };
  }
  if (rows && !look.dash && panel.x.from_zero && !panel.x.log) {
    const marker = { color: look.hollow ? colourOf("paper") : colour, line: { color: colour, width: 1 } };
    Object.assign(made, { type: "bar", orientation: "h", base: trace.starts, width: 0.62, marker });
  } else {
    made.mode = [look.dash && "lines", look.marker && "markers"].filter(Boolean).join("+");
    made.line = { color: colour, dash: look.dash || "solid", width: 1.8 * look.weight };
    made.marker = {
      color: colour,
      symbol: (look.marker || "circle") + (look.hollow ? "-open" : ""),
      size: (rows ? 10 : 7) * look.weight,
    };
  }
  if (!trace.texts) return [made];
  const ends = x.map((value, index) => (wide[index] ? trace.high[index] : value));
  const text = trace.texts.map((each) => `\u2002\u2009${escaped(each)}`);
  return [
    made,
    { x: ends, y, text, mode: "text", textposition: "middle right", cliponaxis: false, hoverinfo: "skip" },
  ];
}

function heatMap(panel, heat) {
  const grid = (pick) => {
    const rows = panel.y.ticks.map(() => panel.x.ticks.map(() => null));
    for (const cell of panel.cells) rows[cell.y][cell.x] = pick(cell);
    return rows;
  };
  const common = {
    type: "heatmap",
    xgap: 2,
    ygap: 2,
    zmin: 0,
    zmax: 1,
    showscale: false,
    hoverongaps: false,
  };
  const solid = [0, 1].map((end) => [end, colourOf("bad-wash")]);
  const ink = (cell) => (cell.shade === null ? colourOf("bad") : cell.shade > 0.55 ? "#fff" : "#222");
  const [x, y, text, color] = [(cell) => cell.x, (cell) => cell.y, (cell) => escaped(cell.text), ink].map(
    (pick) => panel.cells.map(pick),
  );
  return [
    {
      ...common,
      z: grid(() => 0),
      colorscale: solid,
      hoverinfo: "text",
      text: grid((cell) => tooltip([cell.note])),
    },
    {
      ...common,
      z: grid((cell) => cell.shade),
      colorscale: heat.map((shade, index) => [index / (heat.length - 1), shade]),
      hoverinfo: "skip",
    },
    { x, y, text, mode: "text", textfont: { color, size: 11 }, hoverinfo: "skip" },
  ];
}

function remark(text, place, colour) {
  return {
    text: escaped(text),
    showarrow: false,
    xref: "paper",
    font: { color: colourOf(colour) },
    ...place,
  };
}

// `peers` are the traces that the y axis covers.
function plotOf(panel, traces, peers, width, heat) {
  const rows = panel.y.named && !panel.cells.length;
  const along = (some, axis, intervals) =>
    some.flatMap((trace) => [
      ...trace[axis],
      ...(intervals ? [...(trace.low ?? []), ...(trace.high ?? [])] : []),
    ]);
  const beside = Math.max(
    0,
    ...panel.traces.flatMap((trace) => trace.texts ?? []).map((text) => textWidth(text) + 12),
  );
  const annotations = panel.remarks.map(([y, text]) => remark(text, { x: 0, y, xanchor: "left" }, "bad"));
  const margin = { l: 50, r: Math.max(16, beside), t: 8, b: 10 };
  let height = Math.round(
    Math.min(330, Math.max(!panel.title ? 250 : isPrinting() ? 95 : 170, width * 0.42)),
  );
  const yaxis = plotlyAxis(panel.y, along(peers, "y", !rows), height + 30);
  if (panel.y.named) {
    const isHeading = (row) => panel.y.headings.includes(row);
    const labels = panel.y.ticks.map(([row, text]) =>
      wrapped(text, isHeading(row) ? width - 10 : Math.min(300, width * 0.45)),
    );
    const tickvals = [...labels.keys()].filter((row) => !isHeading(row));
    const ticktext = tickvals.map((row) => lines(labels[row]));
    Object.assign(yaxis, { tickvals, ticktext, ticks: "", range: yaxis.range.reverse(), automargin: false });
    yaxis.showgrid = rows && (panel.x.log || !panel.x.from_zero);
    margin.l = Math.max(...tickvals.flatMap((row) => labels[row]).map(textWidth)) + (panel.y.label ? 40 : 10);
    for (const y of panel.y.headings) {
      const place = {
        x: 0,
        y,
        xanchor: "left",
        xshift: -margin.l,
        align: "left",
        bgcolor: colourOf("paper"),
      };
      annotations.push({ ...remark("", place, "soft"), text: `<b>${lines(labels[y])}</b>` });
    }
    // A deep label may borrow room from its neighbours.
    const depths = labels.map(
      (label, index) =>
        (label.length +
          (index && labels[index + 1]
            ? Math.max(labels[index - 1].length, labels[index + 1].length)
            : label.length)) /
        2,
    );
    height = labels.length * (Math.max(...depths) * LINE_HEIGHT + (rows ? 8 : 14));
  }
  const cell = Math.max(0, ...panel.cells.map((each) => textWidth(each.text) + 4));
  const length = Math.max(width - margin.l - margin.r, cell * panel.x.ticks.length);
  const xaxis = plotlyAxis(panel.x, along(traces, "x", rows), length);
  const [ticks, depth] = panel.x.ticks.length
    ? xTicks(panel.x, xaxis.range, length)
    : [{ tickangle: 0 }, LINE_HEIGHT];
  margin.b += depth + LINE_HEIGHT * wrapped(panel.x.label, length).length;
  if (!panel.traces.length && !panel.cells.length && !annotations.length) {
    annotations.push(remark("no time here", { yref: "paper", x: 0.5, y: 0.5 }, "soft"));
  }
  const layout = {
    width: length + margin.l + margin.r,
    height: height + margin.t + margin.b,
    margin,
    yaxis,
    xaxis: { ...xaxis, ...ticks },
    font: { family: FONT, size: 12, color: colourOf("ink") },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    showlegend: false,
    barmode: "overlay",
    dragmode: false,
    hovermode: "closest",
    hoverlabel: {
      align: "left",
      bgcolor: colourOf("wash"),
      bordercolor: colourOf("soft"),
      font: { color: colourOf("ink"), size: 12 },
    },
    annotations,
    shapes: panel.cells
      .filter((each) => each.boxed)
      .map(({ x, y }) => ({
        type: "rect",
        x0: x - 0.46,
        x1: x + 0.46,
        y0: y - 0.44,
        y1: y + 0.44,
        line: { color: "#222", width: 2 },
      })),
  };
  return {
    data: panel.cells.length ? heatMap(panel, heat) : traces.flatMap((trace) => plotlyTraces(panel, trace)),
    layout,
  };
}
