// The time axis of the list, its zoom, and each step's bar.

const ZOOM_FACTOR = 2;
const SHORTEST_VIEW_MS = 0.01;
const PIXELS_BETWEEN_TICKS = 64;

/** The part of a trace's time that is in view, in milliseconds from the trace's start. */
class View {
  constructor(from, to, width) {
    this.from = from;
    this.length = Math.max(to - from, SHORTEST_VIEW_MS);
    this.step = roundTimeStep((this.length * PIXELS_BETWEEN_TICKS) / Math.max(width, PIXELS_BETWEEN_TICKS));
    this.ticks = multiplesWithin(from, from + this.length, this.step);
    this.width = width;
  }

  shareOf(ms) {
    return (ms - this.from) / this.length;
  }

  /** The style of what lasts from one time to another. It is cut a little outside the view. */
  placeOf(from, to) {
    const [left, right] = [from, to].map((ms) => Math.max(-0.1, Math.min(this.shareOf(ms), 1.1)));
    return { left: asPercent(left), width: asPercent(right - left) };
  }

  /** The guide lines, as the background of a row. */
  guides() {
    const pixels = (share) => `${share * this.width}px`;
    const firstX = pixels(this.shareOf(this.ticks[0] ?? this.from));
    return { backgroundSize: `${pixels(this.step / this.length)} 100%`, backgroundPositionX: firstX };
  }

  labels() {
    return this.ticks.flatMap((ms) => {
      const text = tickTime(ms, this.step);
      const fits = (1 - this.shareOf(ms)) * this.width > 7 * text.length;
      return fits ? html("span", { class: "tick", style: { left: asPercent(this.shareOf(ms)) } }, text) : [];
    });
  }
}

/**
 * Each trace has its own axis. Steps that stand alone, as in a sorted list, begin at 0 and share one.
 * Until the user zooms, an axis fits the rows in sight, so that the bars of a long trace can be told apart.
 */
class Waterfall {
  /** `redraw` is called when the zoom has changed. */
  constructor(redraw) {
    this.redraw = redraw;
    this.axis = byId("axis");
    this.zooms = new Map();
    this.axis.addEventListener("pointerdown", (event) => this.drag(event));
    for (const holder of [this.axis, byId("tree")])
      holder.addEventListener("wheel", (event) => this.turnWheel(event), { passive: false });
  }

  /** Starts afresh for these rows. */
  reset(rows, isFlat) {
    this.isFlat = isFlat;
    this.zooms.delete(this);
    this.longestMs = rows.reduce((most, row) => (this.ownerOf(row) === this ? Math.max(most, row.ms) : most), 0);
  }

  /** Whose axis a row is on: its trace's, or the shared one, for which this object stands. */
  ownerOf(row) {
    return this.isFlat || !row.trace.hasChildren ? this : row.trace;
  }

  startOf(row) {
    return this.ownerOf(row) === this ? 0 : row.startMs - row.trace.startMs;
  }

  wholeMs(owner) {
    return owner === this ? this.longestMs : owner.ms;
  }

  /** Works out the views, and labels the heading with that of the chosen row, or else of the first. */
  arrange(inSight, chosen) {
    const width = this.axis.clientWidth;
    this.views = new Map();
    for (const [owner, rows] of Map.groupBy(inSight, (row) => this.ownerOf(row)))
      this.views.set(owner, new View(...(this.zooms.get(owner) ?? this.fitted(owner, rows, inSight)), width));
    const leading = inSight.includes(chosen) ? chosen : inSight[0];
    this.owner = leading && this.ownerOf(leading);
    this.centre = leading === chosen && chosen ? this.startOf(chosen) + chosen.ms / 2 : undefined;
    refill(this.axis, this.views.get(this.owner)?.labels());
  }

  fitted(owner, rows, inSight) {
    const leaves = rows.filter((row) => !row.hasChildren);
    if (owner === this) return [0, Math.max(...rows.map((row) => row.ms))];
    if (owner.stepCount <= inSight.length || !leaves.length) return [0, owner.ms];
    const from = rows.includes(owner.heading) ? 0 : Math.min(...leaves.map((row) => this.startOf(row)));
    return [from, Math.max(...leaves.map((row) => this.startOf(row) + row.ms))];
  }

  /** A row's cell. That of a trace's heading has the labels of its axis. */
  cell(row, colour) {
    const view = this.views.get(this.ownerOf(row));
    const contents = row.hasChildren && !row.parent && !this.isFlat ? view.labels() : this.bar(row, colour, view);
    return html("span", { class: "timeline", style: view.guides() }, contents);
  }

  bar(step, colour, view) {
    const start = this.startOf(step);
    const piece = (name, from, to, title) =>
      html("i", { class: name, title, style: view.placeOf(start + from, start + Math.min(to, step.ms)) });
    const { firstChunkMs, waits = [] } = step.call ?? {};
    return [
      piece(step.hasChildren ? `${colour} holder` : colour, 0, step.ms, duration(step.ms)),
      firstChunkMs && piece("first-chunk", 0, firstChunkMs, `First chunk after ${duration(firstChunkMs)}`),
      waits.map(([from, to]) => piece("retry", from, to, `Waited ${duration(to - from)} to retry`)),
    ];
  }

  /** Shows so much of an axis, kept within the whole. */
  setView(owner, from, length) {
    const wholeMs = this.wholeMs(owner);
    const kept = Math.max(Math.min(length, wholeMs), SHORTEST_VIEW_MS);
    const start = Math.max(0, Math.min(from, wholeMs - kept));
    this.zooms.set(owner, [start, start + kept]);
    this.redraw();
  }

  /** Around the chosen step, or else the middle. A factor over 1 zooms in. */
  zoom(factor) {
    const view = this.views.get(this.owner);
    if (!view) return;
    const centre = this.centre ?? view.from + view.length / 2;
    const length = view.length / factor;
    this.setView(this.owner, this.owner === this ? 0 : centre - length / 2, length);
  }

  showWhole() {
    if (this.owner) this.setView(this.owner, 0, Infinity);
  }

  fit() {
    this.zooms.clear();
    this.redraw();
  }

  shareAt({ clientX }) {
    const { left, width } = this.axis.getBoundingClientRect();
    return Math.max(0, Math.min((clientX - left) / width, 1));
  }

  /** With Ctrl, which is also how a pinch comes, it zooms around the pointer. Sideways, it pans. */
  turnWheel(event) {
    const row = event.target.closest(".row")?.item;
    const owner = row ? this.ownerOf(row) : this.owner;
    const view = this.views.get(owner);
    const sideways = event.shiftKey ? event.deltaX || event.deltaY : event.deltaX;
    const pans = event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY);
    if (!view || !event.target.closest(".timeline") || !(event.ctrlKey || pans)) return;
    event.preventDefault();
    if (!event.ctrlKey) return this.setView(owner, view.from + (sideways / view.width) * view.length, view.length);
    const length = view.length * ZOOM_FACTOR ** Math.max(-1, Math.min(event.deltaY / 100, 1));
    this.setView(owner, view.from + this.shareAt(event) * (view.length - length), length);
  }

  /** Dragging along the heading's axis zooms to what was dragged over. */
  drag(pressed) {
    const [owner, view] = [this.owner, this.views.get(this.owner)];
    if (!view) return;
    const selection = html("i", { class: "selection" });
    const rangeOf = (event) => [this.shareAt(pressed), this.shareAt(event)].sort((a, b) => a - b);
    this.axis.append(selection);
    this.axis.setPointerCapture(pressed.pointerId);
    this.axis.onpointermove = (event) => {
      const [from, to] = rangeOf(event);
      fill(selection, { style: { left: asPercent(from), width: asPercent(to - from) } });
    };
    this.axis.onpointerup = this.axis.onpointercancel = (event) => {
      const [from, to] = rangeOf(event);
      this.axis.onpointermove = this.axis.onpointerup = this.axis.onpointercancel = null;
      selection.remove();
      const isDrag = event.type === "pointerup" && (to - from) * view.width > 4;
      if (isDrag) this.setView(owner, view.from + from * view.length, (to - from) * view.length);
    };
  }
}
