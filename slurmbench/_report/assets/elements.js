// Helpers that the other scripts share. page.py joins all the scripts into one.

const root = document.documentElement;
const isPrinting = () => root.classList.contains("printing");
const colourOf = (name) => getComputedStyle(root).getPropertyValue(`--${name}`).trim();

// Text goes in as text nodes, so nothing that users wrote is ever read as HTML.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const moreButton = (text, onclick) => element("button", { className: "more", onclick }, text);

// The same as words.number in Python.
function numberText(value, digits) {
  if (value === 0) return "0";
  const [mantissa, power] = value.toExponential(digits - 1).split("e");
  const exponent = Number(power);
  if (exponent < -digits || exponent >= 9) return `${mantissa}e${exponent}`;
  return value.toFixed(Math.max(0, digits - 1 - exponent));
}
