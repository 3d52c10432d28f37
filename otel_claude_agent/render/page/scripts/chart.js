// What all charts share: columns that can be pointed at, described and chosen, by pointer or by keyboard.

const MARGIN = { left: 46, top: 18, bottom: 18 };
const TIP_WIDTH = 250;

const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);
const tipLine = (colour, name, figure) => html("p", {}, swatch(colour), name, html("span", {}, figure));

/** Rectangles, drawn as one path for each colour. */
class Bars {
  #paths = new Map();

  /** From `floor` upwards. Each of `parts` is a colour and a height. */
  stack(x, width, floor, parts) {
    let y = floor;
    for (const [colour, height] of parts) {
      if (!height) continue;
      this.#paths.set(colour, `${this.#paths.get(colour) ?? ""}M${x},${y}h${width}V${y - height}H${x}z`);
      y -= height;
    }
  }

  elements() {
    return [...this.#paths].map(([colour, d]) => svg("path", { class: colour, d }));
  }
}

/**
 * A subclass has `shapes(width, height)`, which also sets `columns` and `pitch`, and the methods
 * `describe(column)`, which gives a title and more lines, and `choose(column)`.
 */
class Chart {
  constructor(holder, description) {
    this.holder = holder;
    this.columns = [];
    this.legend = html("p", { class: "legend" });
    this.tip = html("div", { class: "tip", hidden: "" });
    this.plot = svg("svg", {
      tabindex: 0,
      role: "slider",
      "aria-label": `${description} The arrow keys move, and Enter chooses.`,
      onpointermove: (event) => this.point(this.columnAt(event)),
      onpointerleave: () => this.point(),
      onfocus: () => this.plot.matches(":focus-visible") && this.point(0),
      onblur: () => this.point(),
      onclick: (event) => this.chooseAt(this.columnAt(event)),
      onkeydown: (event) => this.press(event),
    });
    holder.append(this.legend, this.plot, this.tip);
    new ResizeObserver(() => this.draw()).observe(this.plot);
  }

  draw() {
    const { width, height } = this.plot.getBoundingClientRect();
    if (width <= MARGIN.left + 2 || !this.isShown) return;
    this.cursor = svg("rect", { class: "cursor", height: height - MARGIN.bottom });
    refill(this.plot, this.shapes(width, height), this.cursor);
    fill(this.plot, { "aria-valuemin": 1, "aria-valuemax": this.columns.length, "aria-valuenow": 1 });
    this.point();
  }

  /** `keys` are the colours and names of the legend. A chart with none has nothing to show. */
  redraw(keys) {
    this.isShown = keys.length > 0;
    this.holder.hidden = !this.isShown;
    refill(this.legend, legendOf(keys));
    this.draw();
  }

  /** Lines and labels at multiples of `step`, up to `top`. */
  grid(width, floor, top, step, write) {
    return multiplesWithin(0, top, step).map((value) => {
      const y = Math.round(floor - (value / top) * (floor - MARGIN.top)) + 0.5;
      const line = svg("path", { class: "grid", d: `M${MARGIN.left},${y}H${width}` });
      return [line, value && label(MARGIN.left - 6, y + 4, "end", write(value))];
    });
  }

  /** Triangles above the columns that have something to mark. Those that would touch become one, with a count. */
  marks(colour, counts) {
    const groups = [];
    counts.forEach((count, column) => {
      const [x, last] = [this.left(column + 0.5), groups.at(-1)];
      if (!count) return;
      if (last && x - last.x < 34) last.count += count;
      else groups.push({ x, count, column });
    });
    this.marked = groups;
    const isAtTheEdge = (x) => x > this.plot.clientWidth - 30;
    return groups.map(({ x, count }) => [
      svg("path", { class: `mark ${colour}`, d: `M${x},12l-5,-9h10z` }),
      count > 1 && label(isAtTheEdge(x) ? x - 7 : x + 6, 11, isAtTheEdge(x) ? "end" : "start", compact(count)),
    ]);
  }

  left(column) {
    return MARGIN.left + column * this.pitch;
  }

  get thickness() {
    return this.pitch - (this.pitch > 12 ? 2 : this.pitch > 6 ? 1 : 0);
  }

  clamped(column) {
    return Math.max(0, Math.min(column, this.columns.length - 1));
  }

  /** A mark is wider than a thin column, so on one the pointer takes the mark's column. */
  columnAt({ clientX, clientY }) {
    const { left, top } = this.plot.getBoundingClientRect();
    const mark = clientY - top < MARGIN.top && this.marked?.find(({ x }) => Math.abs(clientX - left - x) <= 6);
    return mark ? mark.column : this.clamped(Math.floor((clientX - left - MARGIN.left) / this.pitch));
  }

  chooseAt(column) {
    if (this.columns[column]) this.choose(this.columns[column]);
  }

  press(event) {
    const at = this.pointed ?? 0;
    const next = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: Infinity }[event.key];
    if (event.key === "Enter") this.chooseAt(at);
    else if (next === undefined) return;
    else this.point(this.clamped(next));
    event.preventDefault();
  }

  /** Describes a column, or with none, stops. */
  point(column) {
    this.pointed = column;
    const isPointing = column in this.columns;
    this.tip.hidden = !isPointing;
    this.cursor?.setAttribute("width", isPointing ? this.pitch : 0);
    if (!isPointing) return;
    const x = this.left(column);
    const tipX = x > this.plot.clientWidth / 2 ? x - TIP_WIDTH - 12 : x + this.pitch + 12;
    const [title, ...lines] = this.describe(this.columns[column]);
    this.cursor.setAttribute("x", x);
    this.tip.style.left = `${Math.max(0, Math.min(tipX, this.plot.clientWidth - TIP_WIDTH))}px`;
    refill(this.tip, html("b", {}, title), lines);
    fill(this.plot, { "aria-valuenow": column + 1, "aria-valuetext": this.tip.innerText });
  }
}
