"use strict";

const numberIn = (text) => (text.trim() === "" ? NaN : Number(text));
const collator = new Intl.Collator(undefined, { numeric: true });

// Numbers come first in either direction, so a failed case never tops a column of times.
function sortBy(header) {
  const table = header.closest("table");
  const direction = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", direction === 1 ? "ascending" : "descending");
  const keyed = Array.from(table.tBodies[0].rows, (row) => {
    const text = row.cells[header.cellIndex].textContent;
    const number = numberIn(text);
    return { row, text, number, kind: text === "" ? 2 : Number.isNaN(number) ? 1 : 0 };
  });
  keyed.sort(
    (a, b) => a.kind - b.kind || direction * (a.kind ? collator.compare(a.text, b.text) : a.number - b.number),
  );
  table.tBodies[0].replaceChildren();
  for (const { row } of keyed) table.tBodies[0].append(row);
}

const COMPARISONS = {
  "=": (cell, wanted) => cell === wanted || numberIn(cell) === numberIn(wanted),
  "<": (cell, wanted) => numberIn(cell) < numberIn(wanted),
  ">": (cell, wanted) => numberIn(cell) > numberIn(wanted),
  "<=": (cell, wanted) => numberIn(cell) <= numberIn(wanted),
  ">=": (cell, wanted) => numberIn(cell) >= numberIn(wanted),
};

// A term is a comparison such as seq_len>=2048, or else text to find in any cell.
function testFor(term, titles) {
  const [, name, sign, wanted] = term.match(/^(.+?)(<=|>=|=|<|>)(.+)$/) ?? [];
  const column = titles.includes(name) ? titles.indexOf(name) : titles.findIndex((title) => name && title.startsWith(name));
  if (column < 0) return (cells) => cells.some((cell) => cell.includes(term));
  return (cells) => COMPARISONS[sign](cells[column], wanted);
}

function filterBy(input) {
  const table = input.closest("details").querySelector("table");
  const texts = (row) => Array.from(row.cells, (cell) => cell.textContent.toLowerCase());
  const titles = texts(table.tHead.lastElementChild);
  const terms = input.value.toLowerCase().replace(/\s*(<=|>=|=|<|>)\s*/g, "$1").split(/[\s,]+/).filter(Boolean);
  const tests = terms.map((term) => testFor(term, titles));
  const rows = Array.from(table.tBodies[0].rows);
  for (const row of rows) {
    const cells = texts(row);
    row.hidden = !tests.every((test) => test(cells));
  }
  const shown = rows.filter((row) => !row.hidden).length;
  input.nextElementSibling.value = tests.length ? `${shown} of ${rows.length} rows` : "";
}

document.addEventListener("input", (event) => filterBy(event.target));
document.addEventListener("click", ({ target }) => {
  if (target.matches("th button")) sortBy(target.parentElement);
  if (target.matches("img")) {
    target.closest("figure").classList.toggle("zoomed");
    target.scrollIntoView({ block: "nearest" });
  }
  if (target.matches("a")) document.querySelector(`details${target.hash}`)?.setAttribute("open", "");
});
