// The list of steps: folded, filtered and sorted. Only the rows in sight are elements.

const ROW_HEIGHT = 28;
const DEEPEST_INDENT = 12;
const KIND_NAMES = { chat: "model call", tool: "tool call", agent: "agent", other: "span" };

/** A test of whether a step has these words: in its names, its labels, or the content that it brought. */
function finder(words) {
  const wanted = words.trim().toLowerCase();
  if (/^\d+$/.test(wanted) && numbered.has(Number(wanted))) return (step) => step.number === Number(wanted);
  const has = (text) => text?.toLowerCase().includes(wanted);
  const known = new Map();
  const textHas = (index) => known.get(index) ?? known.set(index, has(texts[index])).get(index);
  return (step) =>
    [step.name, step.error, step.miss].some(has) ||
    step.keywords?.some(textHas) ||
    ownPieces(step).some((piece) => textHas(run.pieces[piece][1]));
}

class Tree {
  /** `onOpen` hears of a click or Enter, and `onMove` of any other change of the chosen step. */
  constructor(onOpen, onMove) {
    this.box = byId("tree");
    this.folded = new Set();
    this.rows = [];
    this.onOpen = onOpen;
    this.onMove = onMove;
    this.box.addEventListener("scroll", () => this.draw());
    this.box.addEventListener("keydown", (event) => this.press(event));
    new ResizeObserver(() => this.draw()).observe(this.box);
  }

  filter({ find, only, order, conversation }) {
    const hasWords = find.trim() ? finder(find) : () => true;
    this.matches = steps.filter(
      (step) =>
        (!only || step.kind === only || step[only]) &&
        (!conversation || texts[step.conversation] === conversation) &&
        // An agent's figures are the sums of its steps, and would always come first.
        (!order || (step[order] && (only || !step.hasChildren))) &&
        hasWords(step),
    );
    this.isFlat = Boolean(order);
    if (order) this.matches.sort((a, b) => b[order] - a[order]);
    this.kept = new Set();
    for (const match of this.matches) {
      for (let step = match; step && !this.kept.has(step); step = step.parent) this.kept.add(step);
    }
    this.folded.clear();
    this.box.scrollTop = 0;
    this.list();
  }

  list() {
    const hidden = new Set();
    const isShown = (step) => {
      if (this.folded.has(step.parent) || hidden.has(step.parent)) hidden.add(step);
      return this.kept.has(step) && !hidden.has(step);
    };
    this.rows = this.isFlat ? this.matches : steps.filter(isShown);
    byId("rows").style.height = `${this.rows.length * ROW_HEIGHT}px`;
    byId("fold").textContent = this.folded.size ? "Unfold all" : "Fold all";
    byId("fold").hidden = this.isFlat || !steps.some((step) => step.hasChildren);
    this.draw();
  }

  draw() {
    const first = Math.max(0, Math.floor(this.box.scrollTop / ROW_HEIGHT) - 10);
    const inSight = this.rows.slice(first, first + Math.ceil(this.box.clientHeight / ROW_HEIGHT) + 20);
    const rows = inSight.map((step, offset) => this.row(step, first + offset));
    byId("rows").replaceChildren(
      ...(this.rows.length ? rows : [html("p", { class: "quiet" }, "No step matches.")]),
    );
    if (inSight.includes(this.current))
      this.box.setAttribute("aria-activedescendant", `row-${this.current.index}`);
    else this.box.removeAttribute("aria-activedescendant");
  }

  row(step, position) {
    const level = this.isFlat ? 0 : step.level;
    const folds = step.hasChildren && !this.isFlat;
    const cell = (name, ...children) => html("span", { class: name }, children);
    const colour = step.error || step.miss ? "error" : step.kind;
    const [from, to] = step.extent;
    const bar = { marginLeft: `min(${100 * from}%, 100% - 2px)`, width: `${100 * (to - from)}%` };
    const preview = step.preview === undefined ? "" : texts[step.preview].slice(0, 200);
    return html(
      "div",
      {
        id: `row-${step.index}`,
        class: "row",
        role: "treeitem",
        "aria-level": level + 1,
        "aria-selected": step === this.current,
        "aria-expanded": folds ? !this.folded.has(step) : undefined,
        style: { top: `${position * ROW_HEIGHT}px` },
        onclick: ({ target }) => (folds && target.matches(".twisty") ? this.toggle(step) : this.onOpen(step)),
      },
      cell("number", step.number && String(step.number)),
      html(
        "span",
        { class: "name", style: { paddingLeft: `${14 * Math.min(level, DEEPEST_INDENT)}px` } },
        cell("twisty"),
        html("i", { class: `swatch ${colour}`, role: "img", "aria-label": KIND_NAMES[step.kind] }),
        cell("title", step.name),
        step.error && tag("error", `failed: ${step.error}`),
        step.miss && tag("miss", `cache: ${step.miss}`),
        quiet(preview),
      ),
      cell("timeline", html("i", { class: colour, style: bar })),
      cell("time", step.time),
      cell("in", step.added ? `+${whole(step.added)}` : step.tokensIn && whole(step.tokensIn)),
      cell("out", step.tokensOut),
      cell("cost", step.cost),
    );
  }

  toggle(step) {
    if (!this.folded.delete(step)) this.folded.add(step);
    this.list();
  }

  toggleAll() {
    this.folded = new Set(this.folded.size ? [] : steps.filter((step) => step.hasChildren));
    this.list();
  }

  /** Make a step the chosen one, and bring it into sight. */
  choose(step) {
    this.current = step;
    const foldedBefore = this.folded.size;
    for (let above = step?.parent; above; above = above.parent) this.folded.delete(above);
    if (this.folded.size < foldedBefore) this.list();
    const top = this.rows.indexOf(step) * ROW_HEIGHT;
    const { scrollTop, clientHeight } = this.box;
    const overshoot =
      Math.min(top - scrollTop, 0) || Math.max(top + ROW_HEIGHT - scrollTop - clientHeight, 0);
    if (top >= 0)
      this.box.scrollTop =
        Math.abs(overshoot) > 2 * ROW_HEIGHT ? top - clientHeight / 2 : scrollTop + overshoot;
    this.draw();
  }

  move(rows) {
    const position = this.rows.indexOf(this.current) + rows;
    const step = this.rows[Math.max(0, Math.min(position, this.rows.length - 1))];
    if (step) this.onMove(step);
  }

  press(event) {
    const step = this.current;
    const isOpen = step?.hasChildren && !this.isFlat && !this.folded.has(step);
    const screenful = Math.floor(this.box.clientHeight / ROW_HEIGHT);
    const action = {
      ArrowDown: () => this.move(1),
      ArrowUp: () => this.move(-1),
      PageDown: () => this.move(screenful),
      PageUp: () => this.move(-screenful),
      End: () => this.move(Infinity),
      Home: () => this.move(-Infinity),
      ArrowLeft: () =>
        isOpen ? this.toggle(step) : step?.parent && !this.isFlat && this.onMove(step.parent),
      ArrowRight: () => (this.folded.has(step) ? this.toggle(step) : isOpen && this.move(1)),
      Enter: () => this.rows.length && this.onOpen(this.rows.includes(step) ? step : this.rows[0]),
    }[event.key];
    if (!action || event.altKey || event.metaKey) return;
    event.preventDefault();
    action();
  }
}
