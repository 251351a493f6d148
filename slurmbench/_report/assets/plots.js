// Turns one panel of a chart (see chart.py) into Plotly's traces and layout.

const FONT = 'system-ui, -apple-system, "Segoe UI", Roboto, Helvetica, Arial, sans-serif';
const [CHARACTER, LINE] = [7, 15]; // in pixels, to choose sizes and line breaks by; Plotly does the layout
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

// Plotly reads some HTML in any text, and breaks no line by itself.
const escaped = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function linesOf(text, pixels) {
  const most = Math.max(6, Math.floor(pixels / CHARACTER));
  const line = new RegExp(`.{1,${most}}$|.{1,${most}} |.{1,${most - 1}}[_/]|.{1,${most}}`, "gu");
  return (text.match(line) ?? []).map((each) => each.trim());
}

const wrapped = (text, pixels) => linesOf(text, pixels).map(escaped).join("<br>");
const tooltip = (texts) =>
  texts
    .filter(Boolean)
    .map((text) => wrapped(text, 260))
    .join("<br>");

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

function plotlyTraces(panel, trace, visible) {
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
    (_, index) => trace.low?.[index] > 0 && trace.high[index] > visible * trace.low[index],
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

// An axis with ticks of its own has as many of them as fit its length. Plotly chooses any other's.
function plotlyAxis(scale, length) {
  const axis = {
    type: scale.log ? "log" : "linear",
    title: { text: wrapped(scale.label, length), standoff: 6, font: { size: 12, color: colourOf("soft") } },
    fixedrange: true,
    zeroline: false,
    showline: true,
    linecolor: colourOf("soft"),
    gridcolor: colourOf("line"),
    showgrid: !scale.ticks.length,
    ticks: "outside",
    ticklen: 3,
  };
  if (scale.named) axis.range = [-0.5, scale.ticks.length - 0.5];
  else if (scale.limits) axis.range = scale.limits.map((end) => (scale.log ? Math.log10(end) : end));
  const nticks = scale.log ? Math.max(4, Math.floor(length / 110)) : 0;
  if (!scale.ticks.length) return { ...axis, tickformat: ",~g", nticks, rangemode: scale.from_zero ? "tozero" : "normal" };
  const stride = Math.ceil((scale.ticks.length * LINE) / length);
  const ticks = scale.ticks.filter((_, index) => (scale.ticks.length - 1 - index) % stride === 0);
  return { ...axis, tickvals: ticks.map(([at]) => at), ticktext: ticks.map(([, text]) => wrapped(text, 140)) };
}

// The names of the rows, from the top down, and the height that they need.
function rowsAxis(panel, width) {
  const room = Math.min(300, width * 0.5);
  const rows = panel.y.ticks.filter(([row]) => !panel.y.headings.includes(row));
  const depth = Math.max(...rows.map(([, text]) => linesOf(text, room).length));
  const height = panel.y.ticks.length * (depth * LINE + (panel.cells.length ? 14 : 7 - depth));
  const axis = {
    ...plotlyAxis(panel.y, height),
    range: [panel.y.ticks.length - 0.5, -0.5],
    tickvals: rows.map(([row]) => row),
    ticktext: rows.map(([, text]) => wrapped(text, room)),
    ticks: "",
    ticklabelstandoff: 4,
  };
  return [axis, height];
}

// Two marks that nobody sees, which make the y axis cover the traces of the neighbouring panels too.
function spanOf(peers, x) {
  const values = peers.flatMap((trace) => [...trace.y, ...(trace.low ?? []), ...(trace.high ?? [])]).filter(Boolean);
  const y = [Math.min, Math.max].map((pick) => values.reduce((a, b) => pick(a, b)));
  return { x: [x, x], y, mode: "markers", marker: { size: 18, opacity: 0 }, hoverinfo: "skip" };
}

// `peers` are the traces that the y axis covers.
function plotOf(panel, traces, peers, width, { heat, visible }) {
  const data = panel.cells.length ? heatMap(panel, heat) : traces.flatMap((each) => plotlyTraces(panel, each, visible));
  if (peers.length > traces.length && traces.length) data.push(spanOf(peers, traces[0].x[0]));
  const plain = Math.round(Math.min(330, Math.max(!panel.title ? 250 : isPrinting() ? 130 : 170, width * 0.42)));
  const [yaxis, height] = panel.y.named ? rowsAxis(panel, width) : [plotlyAxis(panel.y, plain), plain];
  const longest = (texts) => CHARACTER * texts.reduce((most, text) => Math.max(most, text.length), 0);
  const cells = (longest(panel.cells.map((cell) => cell.text)) + 4) * panel.x.ticks.length;
  const whole = Math.max(width, panel.cells.length ? cells + 90 : 0);
  const names = panel.x.named ? Math.min(140, longest(panel.x.ticks.map(([, text]) => text))) : 0;
  const upright = names > 0 && (names + CHARACTER) * panel.x.ticks.length > whole - 80;
  const annotations = panel.remarks.map(([y, text]) => remark(text, { x: 0, y, xanchor: "left" }, "bad"));
  for (const y of panel.y.headings) {
    const place = { x: 0, y, xanchor: "left", xshift: -44, bgcolor: colourOf("paper") };
    annotations.push({ ...remark("", place, "soft"), text: `<b>${escaped(panel.y.ticks[y][1])}</b>` });
  }
  if (!panel.traces.length && !panel.cells.length && !annotations.length) {
    annotations.push(remark("no time here", { yref: "paper", x: 0.5, y: 0.5 }, "soft"));
  }
  const layout = {
    width: whole,
    height: height + 52 + (upright ? names : 0),
    margin: { l: 50, r: 20 + longest(panel.traces.flatMap((trace) => trace.texts ?? [])), t: 8, b: 30 + LINE * linesOf(panel.x.label, whole - 80).length },
    xaxis: { ...plotlyAxis(panel.x, whole - 80), automargin: "bottom", ...(upright && { tickangle: -90 }) },
    yaxis: { ...yaxis, automargin: "left" },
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
  return { data, layout };
}
