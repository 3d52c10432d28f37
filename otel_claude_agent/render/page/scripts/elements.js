// Making elements. A string always becomes a text node, so nothing in the run's data can be markup.

const byId = (id) => document.getElementById(id);

function fill(element, attributes, children = []) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== undefined) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity))
    if (child) element.append(typeof child === "string" ? withoutOverrides(child) : child);
  return element;
}

function refill(element, ...children) {
  element.replaceChildren();
  return fill(element, {}, children);
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const swatch = (colour) => html("i", { class: `swatch ${colour}` });
const tag = (colour, text) => html("span", { class: `tag ${colour}` }, text);
const quiet = (text) => html("span", { class: "quiet" }, text);
const legendOf = (keys) => keys.map(([colour, name]) => html("span", {}, swatch(colour), name));
const asPercent = (share) => `${100 * share}%`;

/** A button that gives way to what `reveal` returns. With `wrap`, so does the element made around it. */
function more(label, reveal, wrap = (button) => button) {
  const onclick = () => {
    const shown = reveal();
    holder.replaceWith(...shown);
    shown[0].tabIndex = -1;
    shown[0].focus({ preventScroll: true });
  };
  const holder = wrap(html("button", { class: "more", onclick }, label));
  return holder;
}

const BATCH = 200;

/** Elements for the first items, and a button for the rest. */
function inBatches(items, draw, wrap, size = BATCH) {
  const rest = items.slice(size);
  const button = rest.length
    ? [more(`Show ${whole(rest.length)} more`, () => inBatches(rest, draw, wrap), wrap)]
    : [];
  return [...items.slice(0, size).map(draw), ...button];
}

/** A text with its middle left out until that is asked for. */
function shortened(text, head = 500, tail = 200) {
  if (text.length < 1.5 * (head + tail)) return [text];
  // A cut never falls between the two halves of one character.
  const cutAt = (index) => index + /[\udc00-\udfff]/.test(text.charAt(index));
  const [from, to] = [cutAt(head), cutAt(text.length - tail)];
  const middle = () => [html("span", {}, text.slice(from, to))];
  return [text.slice(0, from), more(`… ${whole(to - from)} more characters …`, middle), text.slice(to)];
}
