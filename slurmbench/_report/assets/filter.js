// Reads a table's filter. A term that it cannot make sense of is an error, never a silent mismatch.

class FilterError extends Error {}

const TERM = /((?:"[^"]*"|[^\s"<>=!])*)(?:(<=|>=|==|!=|=|<|>)((?:"[^"]*"|[^\s"])*))?/gy;
const ORDERS = { "<": (a, b) => a < b, ">": (a, b) => a > b, "<=": (a, b) => a <= b, ">=": (a, b) => a >= b };
const UNITS = [
  { ns: 1e-6, us: 1e-3, µs: 1e-3, ms: 1, s: 1e3 },
  { b: 1, bytes: 1, kib: 2 ** 10, mib: 2 ** 20, gib: 2 ** 30 },
  { "%": 1 },
];

const slug = (text) =>
  text
    .toLowerCase()
    .replace(/[^\p{L}\p{N}]+/gu, "_")
    .replace(/^_|_$/g, "");
const withoutUnit = (title) => title.replace(/\s*\([^=]*\)\*?$/, "");
const unitOf = (column) => (column.measure || column.title).match(/\(([^()]*)\)\*?$/)?.[1].toLowerCase();
const numberIn = (text) => (text.trim() === "" ? NaN : Number(text));

// Commas part terms, except in a list of values such as n=8,16.
function termsIn(text) {
  if (text.split('"').length % 2 === 0) throw new FilterError("A quotation mark is not closed.");
  let rest = text.replaceAll("≤", "<=").replaceAll("≥", ">=");
  rest = rest.replace(
    /("[^"]*")|\s*(<=|>=|==|!=|=|<|>)\s*|,(?=\s|$|[\w]+\s*[<>=!])/g,
    (_, quoted, sign) => quoted ?? sign ?? " ",
  );
  const terms = [];
  while ((rest = rest.trim())) {
    TERM.lastIndex = 0;
    const [whole, name, sign, value] = TERM.exec(rest);
    if (!name || value === "" || /^[<>=]/.test(value ?? ""))
      throw new FilterError(
        `Cannot read “${rest.split(/\s/)[0]}”. Write a word, or a comparison such as time<1.`,
      );
    terms.push({ name: name.replaceAll('"', ""), sign, value: value?.replaceAll('"', "") });
    rest = rest.slice(whole.length);
  }
  return terms;
}

// The columns that a name means: by title, by stored name, by what they measure, or by the start of one title.
function columnsNamed(name, table) {
  const wanted = slug(name);
  const titled = (column) => [column.title, withoutUnit(column.title), column.key].map(slug).includes(wanted);
  const measuring = (column) =>
    column.measure && [column.measure, withoutUnit(column.measure)].map(slug).includes(wanted);
  for (const test of [(column) => column.title === name, titled]) {
    const found = table.columns.filter(test);
    if (wanted && found.length) return only(found, name);
  }
  const measured = table.columns.filter(measuring);
  if (measured.length || isSetting(name, table)) return measured;
  return only(
    table.columns.filter((column) => wanted && slug(column.title).startsWith(wanted)),
    name,
  );
}

const shortName = (column) => (column.measure && column.key) || slug(withoutUnit(column.title));

function only(columns, name) {
  if (columns.length > 1) throw new FilterError(`“${name}” could be ${columns.map(shortName).join(" or ")}.`);
  return columns;
}

// Labels hold settings, as in "tiled (tile=16)". Each row's, by name.
function settingsOf(table) {
  const labels = table.columns.filter(
    (column, index) => !column.numeric && (index < table.keys || column.title === "problem"),
  );
  table.settings ??= table.columns[0].cells.map((_, row) => {
    const pairs = labels.flatMap((column) => [...column.cells[row].matchAll(/(\w+)=([^\s,)\]]+)/g)]);
    return new Map(pairs.map(([, name, value]) => [name.toLowerCase(), value]));
  });
  return table.settings;
}

const isSetting = (name, table) => settingsOf(table).some((settings) => settings.has(name.toLowerCase()));

function quantity(text, column) {
  const [, digits, unit] = text.toLowerCase().match(/^(.*?)([a-zµ%]*)$/);
  const sizes = UNITS.find((each) => Object.hasOwn(each, unit) && Object.hasOwn(each, unitOf(column)));
  return sizes ? (numberIn(digits) * sizes[unit]) / sizes[unitOf(column)] : numberIn(text);
}

// A test of one cell, given its value and its text.
function comparison({ name, sign, value }, column) {
  if (sign in ORDERS) {
    const limit = quantity(value, column);
    if (Number.isNaN(limit))
      throw new FilterError(`“${value}” is not a number that ${name} can be compared with.`);
    if (!column.numeric) throw new FilterError(`${name} holds text, so only = and != apply to it.`);
    return (cell) => typeof cell === "number" && ORDERS[sign](cell, limit);
  }
  const choices = value.split(",").map((text) => [text.toLowerCase(), quantity(text, column)]);
  // A variant's name also means each of its settings.
  const names = (text, choice) =>
    text === choice || text.startsWith(`${choice} (`) || text.startsWith(`${choice} [`);
  const equal = (cell, text) =>
    text.toLowerCase() === value.toLowerCase() ||
    choices.some(
      ([choice, number]) =>
        cell === number ||
        numberIn(text) === number ||
        names(text.toLowerCase(), choice) ||
        (column.title === "flags" && text.split(" ").includes(choice)),
    );
  return sign === "!=" ? (cell, text) => !equal(cell, text) : equal;
}

function comparisonTest(term, table, shown) {
  const named = columnsNamed(term.name, table);
  const { sign, value } = term;
  if (named.length) {
    const columns = named.length > 1 ? named.filter((column) => shown.includes(column)) : named;
    const tests = columns.map((column) => [column, comparison(term, column)]);
    const subject = columns.length > 1 ? `any ${columns[0].measure}` : columns[0].title;
    const test = (row) => tests.some(([column, holds]) => holds(column.cells[row], cellText(column, row)));
    return { test, reading: `${subject} ${sign} ${value.replaceAll(",", " or ")}` };
  }
  if (!isSetting(term.name, table)) {
    const names = new Set(
      table.columns.flatMap((column) => [slug(withoutUnit(column.measure)), shortName(column)]),
    );
    throw new FilterError(
      `No column is called “${term.name}”. There are: ${[...names].filter(Boolean).join(", ")}.`,
    );
  }
  const holds = comparison(term, { title: term.name, numeric: true });
  const test = (row) => {
    const text = table.settings[row].get(term.name.toLowerCase());
    return text !== undefined && holds(Number.isNaN(numberIn(text)) ? text : Number(text), text);
  };
  return { test, reading: `${term.name} ${sign} ${value.replaceAll(",", " or ")}` };
}

// A word is found in any text. A number must be whole: 64 is not in 1640.
function wordTest(word, table) {
  const wanted = word.toLowerCase();
  const isNumber = !Number.isNaN(numberIn(word));
  const holds = isNumber
    ? (text) => text.split(/[^\w.+-]+/).some((piece) => numberIn(piece) === Number(word))
    : (text) => text.toLowerCase().includes(wanted);
  const ofVariant = table.name.startsWith("cases-") && holds(table.title);
  const searched = table.columns.filter((column) => column.key !== "case_id" || word.length >= 6);
  const test = (row) =>
    ofVariant ||
    searched.some(
      (column) => (isNumber || typeof column.cells[row] === "string") && holds(cellText(column, row)),
    );
  return { test, reading: `has “${word}”` };
}

// Returns the rows and columns to show, and how the filter was read.
function applyFilter(text, table) {
  const terms = termsIn(text);
  const words = terms.filter((term) => !term.sign).map((term) => term.name);
  // Where variants are columns, a word that names some keeps those columns.
  const naming = (word) =>
    table.columns.filter(
      (column) =>
        column.measure &&
        Number.isNaN(numberIn(word)) &&
        `${column.title} ${column.group}`.toLowerCase().includes(word.toLowerCase()),
    );
  const picked = new Set(words.flatMap(naming));
  const columns = table.columns.filter((column) => !picked.size || !column.measure || picked.has(column));
  const tests = [
    ...words.filter((word) => !naming(word).length).map((word) => wordTest(word, { ...table, columns })),
    ...terms.filter((term) => term.sign).map((term) => comparisonTest(term, table, columns)),
  ];
  const rows = [...table.columns[0].cells.keys()].filter((row) => tests.every(({ test }) => test(row)));
  const readings = [
    ...(picked.size ? [`columns ${[...picked].map((column) => column.title).join(", ")}`] : []),
    ...tests.map(({ reading }) => reading),
  ];
  return { rows, columns, reading: readings.join("; ") };
}
