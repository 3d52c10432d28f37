// The list of traces and steps: sorted and folded. Only the rows in sight are elements.

const ROW_HEIGHT = 28;

/** The orders that list steps by themselves, each with the figure that it sorts by. */
const STEP_ORDERS = new Map([
  ["cost", (step) => (step.kind === "tool" ? step.result?.usd : totalsBelow(step).costUsd)],
  ["time", (step) => step.ms],
  ["result", (step) => step.result?.tokens],
]);
const TRACE_ORDERS = new Map([
  ["costliest-traces", (trace) => totalsBelow(trace).costUsd],
  ["slowest-traces", (trace) => trace.ms],
]);

/** Those whose figure is not known come last. */
function largestFirst(items, figureOf) {
  const figures = items.map((item) => figureOf(item) ?? -1);
  return items
    .map((_, position) => position)
    .sort((a, b) => figures[b] - figures[a])
    .map((position) => items[position]);
}

/** The steps with the traces and steps above them, each before those below it. */
function asTree(matches, traceOrder) {
  const rows = [];
  for (const match of matches) {
    const above = [];
    const lastIndex = rows.at(-1)?.index ?? -1;
    for (let item = match.parent; item && item.index > lastIndex; item = item.parent) above.push(item);
    while (above.length) rows.push(above.pop());
    rows.push(match);
  }
  if (!traceOrder) return rows;
  const byTrace = Map.groupBy(rows, (row) => row.trace);
  return largestFirst([...byTrace.keys()], traceOrder).flatMap((trace) => byTrace.get(trace));
}

function asRanking(matches, figureOf) {
  // An agent's figures are the sums of its steps, so it is ranked only among its like.
  const calls = matches.filter((step) => step.call || step.kind === "tool");
  return largestFirst(calls.length ? calls : matches, figureOf);
}

class List {
  /** `onMove` hears of any change of the chosen row that does not open it. */
  constructor(onMove) {
    this.box = byId("tree");
    this.folded = new Set();
    this.rows = [];
    this.onMove = onMove;
    this.waterfall = new Waterfall(() => this.draw());
    this.box.addEventListener("scroll", () => this.draw());
    this.box.addEventListener("keydown", (event) => this.press(event));
    new ResizeObserver(() => this.draw()).observe(this.box);
  }

  /** Starts at the top, with no row chosen. */
  show(matches, order) {
    this.isFlat = STEP_ORDERS.has(order);
    this.unfolded = this.isFlat
      ? asRanking(matches, STEP_ORDERS.get(order))
      : asTree(matches, TRACE_ORDERS.get(order));
    this.isMatch = new Uint8Array(steps.length);
    for (const step of matches) this.isMatch[step.index] = 1;
    this.waterfall.reset(this.unfolded, this.isFlat);
    this.current = undefined;
    this.folded.clear();
    this.box.scrollTop = 0;
    this.list();
  }

  list() {
    const hidden = new Set();
    for (const row of this.folded.size ? this.unfolded : [])
      if (this.folded.has(row.parent) || hidden.has(row.parent)) hidden.add(row);
    this.rows = hidden.size ? this.unfolded.filter((row) => !hidden.has(row)) : this.unfolded;
    byId("rows").style.height = `${this.rows.length * ROW_HEIGHT}px`;
    byId("fold").textContent = this.folded.size ? "Unfold all" : "Fold all";
    byId("fold").hidden = !this.unfolded.some((row) => this.canFold(row));
    this.draw();
  }

  canFold(item) {
    return item?.hasChildren && !this.isFlat;
  }

  draw() {
    const first = Math.floor(this.box.scrollTop / ROW_HEIGHT);
    const inSight = this.rows.slice(first, first + Math.ceil(this.box.clientHeight / ROW_HEIGHT) + 1);
    this.waterfall.arrange(inSight, this.current);
    const rows = inSight.map((item, offset) => this.row(item, first + offset));
    refill(byId("rows"), this.rows.length ? rows : html("p", { class: "quiet" }, "No step matches."));
    if (inSight.includes(this.current))
      this.box.setAttribute("aria-activedescendant", `row-${this.current.index}`);
    else this.box.removeAttribute("aria-activedescendant");
  }

  row(item, position) {
    const level = this.isFlat || !item.parent ? 0 : item.level + (item.trace.heading.kind === "trace");
    const folds = this.canFold(item);
    const isRoot = !this.isFlat && !item.parent;
    const isAround = item.kind !== "trace" && !this.isMatch[item.index];
    const attributes = {
      id: `row-${item.index}`,
      class: ["row", isRoot && "root", isRoot && folds && "trace", isAround && "around"].filter(Boolean).join(" "),
      role: "treeitem",
      "aria-level": level + 1,
      "aria-selected": item === this.current,
      "aria-expanded": folds ? !this.folded.has(item) : undefined,
      style: { top: `${position * ROW_HEIGHT}px` },
      onclick: ({ target }) => (folds && target.matches(".twisty") ? this.toggle(item) : openItem(item)),
    };
    const row = html("div", attributes, cellsOf(item, level, isRoot, this.waterfall.cell(item, colourOf(item))));
    return Object.assign(row, { item });
  }

  toggle(item) {
    if (!this.folded.delete(item)) this.folded.add(item);
    this.list();
  }

  toggleAll() {
    this.folded = new Set(this.folded.size ? [] : this.unfolded.filter((row) => row.hasChildren));
    this.list();
  }

  /** Makes a row the chosen one, and brings it into sight. */
  choose(item) {
    this.current = item;
    const foldedBefore = this.folded.size;
    for (let above = item?.parent; above; above = above.parent) this.folded.delete(above);
    if (this.folded.size < foldedBefore) this.list();
    const top = this.rows.indexOf(item) * ROW_HEIGHT;
    const { scrollTop, clientHeight } = this.box;
    const overshoot = Math.min(top - scrollTop, 0) || Math.max(top + ROW_HEIGHT - scrollTop - clientHeight, 0);
    if (top >= 0)
      this.box.scrollTop = Math.abs(overshoot) > 2 * ROW_HEIGHT ? top - clientHeight / 2 : scrollTop + overshoot;
    this.draw();
  }

  move(rows) {
    const position = this.rows.indexOf(this.current) + rows;
    const item = this.rows[Math.max(0, Math.min(position, this.rows.length - 1))];
    if (item) this.onMove(item);
  }

  press(event) {
    const item = this.current;
    const isUnfolded = this.canFold(item) && !this.folded.has(item);
    const screenful = Math.floor(this.box.clientHeight / ROW_HEIGHT);
    const action = {
      ArrowDown: () => this.move(1),
      ArrowUp: () => this.move(-1),
      PageDown: () => this.move(screenful),
      PageUp: () => this.move(-screenful),
      End: () => this.move(Infinity),
      Home: () => this.move(-Infinity),
      ArrowLeft: () => (isUnfolded ? this.toggle(item) : item?.parent && !this.isFlat && this.onMove(item.parent)),
      ArrowRight: () => (this.folded.has(item) ? this.toggle(item) : isUnfolded && this.move(1)),
      Enter: () => this.rows.length && openItem(this.rows.includes(item) ? item : this.rows[0]),
    }[event.key];
    if (!action || event.altKey || event.metaKey) return;
    event.preventDefault();
    action();
  }
}
