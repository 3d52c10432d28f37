// The keys that work anywhere on the page. The list and the charts have their own.

/** Opens the next such step that passes the filter. If none does, the next of all. */
function openNext(hasMark, name) {
  const marked = matches.some(hasMark) ? matches.filter(hasMark) : steps.filter(hasMark);
  const step = marked.find((each) => each.index > (list.current?.index ?? -1)) ?? marked[0];
  if (step) openItem(step);
  else go({ message: `This page has no ${name}.` });
}

function focusSearch() {
  go({ isOverview: false });
  if (!byId("find").checkVisibility()) closePanel();
  byId("find").select();
}

const inTheList = (action) => () => state.isOverview || action();

const KEYS = new Map([
  ["/", focusSearch],
  ["o", () => followLink("#overview")],
  ["s", () => followLink("#steps")],
  ["m", () => openNext(KINDS_OF_STEP.miss, "cache miss")],
  ["f", () => openNext(KINDS_OF_STEP.error, "failure")],
  ["j", inTheList(() => list.move(1))],
  ["k", inTheList(() => list.move(-1))],
  ["+", inTheList(() => list.waterfall.zoom(ZOOM_FACTOR))],
  ["=", inTheList(() => list.waterfall.zoom(ZOOM_FACTOR))],
  ["-", inTheList(() => list.waterfall.zoom(1 / ZOOM_FACTOR))],
  ["0", inTheList(() => list.waterfall.fit())],
  ["Escape", inTheList(closePanel)],
]);

/** Each leaves the search box, and keeps what was typed. */
const KEYS_IN_THE_SEARCH_BOX = new Map([
  ["Enter", () => matches.length && openItem(list.isFlat ? list.rows[0] : matches[0])],
  ["ArrowDown", () => matches.length && moveTo(list.isFlat ? list.rows[0] : matches[0])],
  ["Escape", () => {}],
]);

function pressKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const isSearching = event.target === byId("find");
  const action = (isSearching ? KEYS_IN_THE_SEARCH_BOX : KEYS).get(event.key);
  if (!action || event.target.matches("select")) return;
  event.preventDefault();
  if (isSearching) byId("tree").focus();
  action();
}
