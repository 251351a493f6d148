// A plot's axes, fitted to its data and its width.

// The range of an axis. It follows the series that are shown, so hiding a slow one gives the others room.
function rangeOf(scale, values) {
  if (scale.named) return [-0.5, scale.ticks.length - 0.5];
  const place = scale.log ? Math.log10 : (value) => value;
  if (scale.limits) return scale.limits.map(place);
  const data = (scale.ticks.length ? scale.ticks.map(([at]) => at) : values).filter(
    (value) => value !== null && (value > 0 || !scale.log),
  );
  if (!data.length) return [0, 1];
  const [low, high] = [Math.min, Math.max].map((pick) => place(data.reduce((a, b) => pick(a, b))));
  if (!scale.log && scale.from_zero && !scale.ticks.length) return [0, high * 1.06 || 1];
  const room =
    Math.max(0.07 * (high - low), scale.log ? 0.05 : scale.ticks.length ? 0 : 0.02 * Math.abs(high)) || 1;
  return [low - room, high + room];
}

function plotlyAxis(scale, values, length) {
  const range = rangeOf(scale, values);
  const axis = {
    type: scale.log ? "log" : "linear",
    range,
    fixedrange: true,
    automargin: true,
    zeroline: false,
    showline: true,
  };
  Object.assign(axis, {
    linecolor: colourOf("soft"),
    gridcolor: colourOf("line"),
    showgrid: !scale.ticks.length,
    ticks: "outside",
    ticklen: 3,
  });
  axis.title = {
    text: lines(wrapped(scale.label, length)),
    standoff: 6,
    font: { size: 12, color: colourOf("soft") },
  };
  if (scale.ticks.length) return axis;
  const most = Math.max(3, Math.min(7, Math.floor(length / 50)));
  if (!scale.log) return { ...axis, nticks: most, tickformat: ",~g" };
  const powers = Array.from(
    { length: Math.ceil(range[1]) - Math.floor(range[0]) + 1 },
    (_, index) => Math.floor(range[0]) + index,
  );
  const within = (multiples) =>
    powers
      .flatMap((power) => multiples.map((m) => Number(`${m}e${power}`)))
      .filter((at) => Math.log10(at) >= range[0] && Math.log10(at) <= range[1]);
  const ticks =
    [
      [1, 1.5, 2, 3, 5, 7],
      [1, 2, 5],
      [1, 3],
    ]
      .map(within)
      .find((each) => each.length <= most) ?? within([1]);
  const tickvals = ticks.filter((_, index) => index % Math.ceil(ticks.length / most) === 0);
  return {
    ...axis,
    tickvals,
    ticktext: tickvals.map((at) =>
      at < 1e-3 || at >= 1e5 ? at.toExponential().replace("+", "") : at.toLocaleString("en"),
    ),
  };
}

// Names wrap or stand upright. Ticks that still have no room go without a label; hovering gives it.
function xTicks(scale, range, length) {
  const step = length / scale.ticks.length - 6;
  const upright =
    scale.named && scale.ticks.some(([, text]) => text.split(" ").some((word) => textWidth(word) > step));
  const kept = [];
  let free = Infinity;
  for (const [at, text] of [...scale.ticks].reverse()) {
    const label = scale.named ? wrapped(text, upright ? 130 : step) : [text];
    const place = (length * ((scale.log ? Math.log10(at) : at) - range[0])) / (range[1] - range[0]);
    const reach = (upright ? label.length * (LINE_HEIGHT - 2) : Math.max(...label.map(textWidth))) / 2;
    if (place + reach > free) continue;
    kept.push([at, label]);
    free = place - reach;
  }
  const depth = Math.max(
    ...kept.map(([, label]) => (upright ? Math.max(...label.map(textWidth)) : label.length * LINE_HEIGHT)),
  );
  return [
    {
      tickvals: kept.map(([at]) => at),
      ticktext: kept.map(([, label]) => lines(label)),
      tickangle: upright ? -90 : 0,
    },
    depth,
  ];
}
