// Text in a plot: its size, its lines, and keeping it plain.

const FONT = 'system-ui, -apple-system, "Segoe UI", Roboto, Helvetica, Arial, sans-serif';
const LINE_HEIGHT = 15;
const ruler = document.createElement("canvas").getContext("2d");

// Plotly reads some HTML in any text.
const escaped = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const lines = (texts) => texts.map(escaped).join("<br>");

function textWidth(text) {
  ruler.font = `bold 12px ${FONT}`;
  return ruler.measureText(text).width;
}

// The same as wrapping.py.
function wrapped(text, room) {
  const breaks = [/(?<= )/, /(?<=[_/])/, /(?:)/u];
  const pieces = (whole, level) =>
    whole
      .split(breaks[level])
      .flatMap((piece) =>
        level < 2 && textWidth(piece.trimEnd()) > room ? pieces(piece, level + 1) : piece,
      );
  const found = [""];
  for (const piece of pieces(text, 0)) {
    if (found.at(-1) && textWidth((found.at(-1) + piece).trimEnd()) > room) found.push("");
    found[found.length - 1] += piece;
  }
  return found.map((line) => line.trim());
}

const tooltip = (texts) => lines(texts.filter(Boolean).flatMap((text) => wrapped(text, 260)));
