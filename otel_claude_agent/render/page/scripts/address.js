// The page's state is its address after the #, so that links, reloading and the Back button work.
//
// It begins with the view: `overview`, `steps`, or what is open (`step=7`, `span=3`, `panel=TRACE_ID`).
// `order` and `block` may follow. Every other parameter is a condition of the filter.

const OPENERS = {
  step: (number) => (/^\d+$/.test(number) ? numbered[number] : undefined),
  span: (index) => (/^\d+$/.test(index) ? steps[index] : undefined),
  panel: (id) => traces.find((trace) => trace.id === id)?.heading,
};
const NOT_CONDITIONS = ["overview", "steps", "order", "block", ...Object.keys(OPENERS)];
const ADDRESS_DELAY_MS = 200;

function stateOf(address) {
  const asked = new URLSearchParams(address.slice(1));
  const opener = Object.keys(OPENERS).find((name) => asked.has(name));
  const open = opener && OPENERS[opener](asked.get(opener));
  const what = opener === "panel" ? "trace" : opener;
  return {
    isOverview: !asked.size || asked.has("overview"),
    open,
    block: asked.get("block"),
    order: asked.get("order") ?? "",
    filter: new Map([...asked].filter(([key]) => !NOT_CONDITIONS.includes(key))),
    message: opener && !open ? `This page has no ${what} ${asked.get(opener)}.` : "",
  };
}

function addressOf({ isOverview, open, block, order, filter }) {
  const view = isOverview ? "#overview" : open ? linkTo(open) : "#steps";
  const options = Object.entries({ order, block }).filter(([, value]) => value);
  const rest = new URLSearchParams([...filter, ...options]).toString();
  return rest ? `${view}&${rest}` : view;
}

function linkTo(item) {
  if (item.kind === "trace") return `#${new URLSearchParams({ panel: item.id })}`;
  return item.number ? `#step=${item.number}` : `#span=${item.index}`;
}

let state = stateOf(location.hash);
let pendingAddress;

/** Changes the state. Unless it only `amends` the last change, as typing does, Back undoes it. */
function go(changes, { amends = false } = {}) {
  if (!amends) writePendingAddress();
  const before = state;
  state = { ...state, block: null, message: "", ...changes };
  if (amends) {
    // Browsers limit how often the address may change, and a held key would pass that.
    clearTimeout(pendingAddress);
    pendingAddress = setTimeout(writePendingAddress, ADDRESS_DELAY_MS);
  } else if (addressOf(state) !== addressOf(before)) history.pushState(null, "", addressOf(state));
  showState(before);
}

function writePendingAddress() {
  if (pendingAddress) history.replaceState(null, "", addressOf(state));
  clearTimeout(pendingAddress);
  pendingAddress = undefined;
}

/** Sets these conditions and keeps the others. An empty value takes a condition away. */
function changeFilter(conditions, options) {
  const filter = new Map(state.filter);
  for (const [key, value] of Object.entries(conditions)) {
    if (value) filter.set(key, value);
    else filter.delete(key);
  }
  go({ filter }, options);
}

const openItem = (item) => go({ isOverview: false, open: item });

/** A link that names no condition keeps the filter and the order. One that does replaces them. */
function followLink(address) {
  const asked = stateOf(address);
  go(asked.filter.size ? asked : { ...asked, filter: state.filter, order: state.order });
}

function followAddress() {
  clearTimeout(pendingAddress);
  pendingAddress = undefined;
  const before = state;
  state = stateOf(location.hash);
  showState(before);
}
