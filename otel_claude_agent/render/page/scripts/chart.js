// The context of each call, stacked by part, over a strip that shows how the cache billed it.

const BILLED_AS = { read: "cache read", written: "cache write", fresh: "not cached" };
const MARGIN = { left: 44, top: 14, strip: 14, bottom: 18 };
const WIDEST_COLUMN = 56;
const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumFractionDigits: 1 });

class Chart {
  constructor(holder, onChoose) {
    this.holder = holder;
    this.calls = [];
    this.columns = [];
    this.legend = html("p", { class: "legend" });
    this.tip = html("div", { class: "tip", hidden: "" });
    this.plot = svg("svg", {
      tabindex: 0,
      role: "slider",
      "aria-label": "Input tokens of each model call. The arrow keys choose a call, and Enter opens it.",
      onpointermove: (event) => this.point(this.columnAt(event)),
      onpointerleave: () => this.point(),
      onfocus: () =>
        this.plot.matches(":focus-visible") && this.point(Math.max(this.columnOf(this.current), 0)),
      onblur: () => this.point(),
      onclick: (event) => onChoose(this.columns[this.columnAt(event)]),
      onkeydown: (event) => {
        const at = this.pointed ?? 0;
        const next = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: Infinity }[event.key];
        if (event.key === "Enter") onChoose(this.columns[at]);
        else if (next === undefined) return;
        else this.point(this.clamped(next));
        event.preventDefault();
      },
    });
    const cacheKey = Object.entries({ ...BILLED_AS, miss: "miss" }).map(([kind, name]) =>
      html("span", {}, swatch(kind), name),
    );
    holder.append(this.legend, this.plot, html("p", { class: "legend cache" }, cacheKey), this.tip);
    new ResizeObserver(() => this.draw()).observe(this.plot);
  }

  show(calls) {
    this.calls = calls;
    this.holder.hidden = !calls.length;
    const parts = run.series.filter((_, part) => calls.some((call) => call.context[part]));
    this.legend.replaceChildren(...parts.map(({ name, colour }) => html("span", {}, swatch(colour), name)));
    this.draw();
  }

  draw() {
    const { width, height } = this.plot.getBoundingClientRect();
    if (width <= MARGIN.left + 2 || !this.calls.length) return;
    // Where calls outnumber the columns, a column shows its miss, or else its largest call.
    this.batch = Math.ceil(this.calls.length / ((width - MARGIN.left) / 2));
    this.columns = [];
    const byRank = (a, b) => Boolean(b.miss) - Boolean(a.miss) || b.tokensIn - a.tokensIn;
    for (let first = 0; first < this.calls.length; first += this.batch) {
      this.columns.push(this.calls.slice(first, first + this.batch).sort(byRank)[0]);
    }
    this.pitch = Math.min((width - MARGIN.left) / this.columns.length, WIDEST_COLUMN);
    const stripEnd = height - MARGIN.bottom;
    const floor = stripEnd - MARGIN.strip - 4;
    const tallest = Math.max(1, ...this.columns.map((call) => call.tokensIn));
    const perToken = (floor - MARGIN.top) / tallest;

    const shapes = new Map();
    const add = (colour, shape) => shapes.set(colour, (shapes.get(colour) ?? "") + shape);
    const thickness = this.pitch - (this.pitch > 12 ? 2 : this.pitch > 6 ? 1 : 0);
    const stack = (x, y, amounts, colours, scale) =>
      amounts.forEach((amount, i) => {
        if (amount) add(colours[i], `M${x},${y}h${thickness}V${(y -= amount * scale)}H${x}z`);
      });
    const colours = run.series.map((part) => part.colour);
    const misses = [];
    this.columns.forEach((call, column) => {
      const x = this.left(column);
      stack(x, floor, call.context, colours, perToken);
      stack(x, stripEnd, call.billed, Object.keys(BILLED_AS), MARGIN.strip / call.tokensIn);
      if (call.miss) misses.push(`M${x + thickness / 2},${floor - call.tokensIn * perToken - 2}l-5,-9h10z`);
    });

    const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);
    const unit = 10 ** Math.floor(Math.log10(tallest));
    const tick = Math.max(1, tallest / unit > 5 ? 2 * unit : tallest / unit > 2 ? unit : unit / 2);
    const grid = [];
    for (let tokens = 0; tokens <= tallest; tokens += tick) {
      const y = Math.round(floor - tokens * perToken) + 0.5;
      grid.push(svg("path", { class: "grid", d: `M${MARGIN.left},${y}H${width}` }));
      if (tokens) grid.push(label(MARGIN.left - 6, y + 4, "end", compact.format(tokens)));
    }
    const every = Math.ceil(110 / this.pitch);
    const numbers = this.columns.flatMap((call, column) =>
      column % every || this.left(column) > width - 60
        ? []
        : label(this.left(column), height - 4, "start", `step ${call.number}`),
    );
    this.cursor = svg("rect", { class: "cursor", height: stripEnd });
    this.outline = svg("rect", { class: "current", y: 1, height: stripEnd, rx: 2 });
    this.plot.replaceChildren(
      ...grid,
      ...numbers,
      label(MARGIN.left - 6, stripEnd - 3, "end", "cache"),
      ...[...shapes].map(([colour, d]) => svg("path", { class: colour, d, "shape-rendering": "crispEdges" })),
      ...misses.map((d) => svg("path", { class: "miss", d })),
      this.cursor,
      this.outline,
    );
    fill(this.plot, { "aria-valuemin": 1, "aria-valuemax": this.columns.length, "aria-valuenow": 1 }, []);
    this.mark(this.current);
  }

  left(column) {
    return MARGIN.left + column * this.pitch;
  }

  clamped(column) {
    return Math.max(0, Math.min(column, this.columns.length - 1));
  }

  columnOf(step) {
    return Math.floor(this.calls.indexOf(step) / this.batch);
  }

  /** A miss's marker is wider than a thin column, so near one the pointer takes it. */
  columnAt(event) {
    const x = event.clientX - this.plot.getBoundingClientRect().left;
    const under = this.clamped(Math.floor((x - MARGIN.left) / this.pitch));
    if (this.pitch > 8 || this.columns[under].miss) return under;
    const miss = this.columns.findIndex((call, i) => call.miss && Math.abs(this.left(i + 0.5) - x) <= 5);
    return miss < 0 ? under : miss;
  }

  /** Outline the step that is open. */
  mark(step) {
    this.current = step;
    if (!this.outline) return;
    const column = this.columnOf(step);
    fill(this.outline, { x: this.left(column) - 1, width: column < 0 ? 0 : this.pitch + 1 }, []);
  }

  /** Describe a column, or with none, stop. */
  point(column) {
    this.pointed = column;
    const call = this.columns[column];
    this.tip.hidden = !call;
    this.cursor?.setAttribute("width", call ? this.pitch : 0);
    if (!call) return;
    const x = this.left(column);
    this.cursor.setAttribute("x", x);
    const line = (colour, name, tokens) =>
      tokens && html("p", {}, swatch(colour), name, html("span", {}, whole(tokens)));
    const total = `${whole(call.tokensIn)} tokens in${call.cost ? `, ${call.cost}` : ""}`;
    this.tip.replaceChildren();
    fill(
      this.tip,
      { style: { left: `${Math.max(0, x > this.plot.clientWidth / 2 ? x - 262 : x + this.pitch + 12)}px` } },
      [
        html("b", {}, titleOf(call)),
        html("p", { class: "quiet" }, total),
        run.series.map(({ name, colour }, part) => line(colour, name, call.context[part])).reverse(),
        Object.entries(BILLED_AS).map(([kind, name], i) => line(kind, name, call.billed[i])),
        call.miss && html("p", {}, swatch("miss"), call.miss),
      ],
    );
    const spoken = [titleOf(call), total, call.miss].filter(Boolean).join(", ");
    fill(this.plot, { "aria-valuenow": column + 1, "aria-valuetext": spoken }, []);
  }
}
