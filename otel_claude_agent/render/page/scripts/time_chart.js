// Cost and latency over time, for a run of more than an hour. A click on a period filters by it.

const isLongRun = runMs > HOUR;
const MODEL_COLOURS = ["part-1", "part-3", "part-2", "part-4"];
const NARROWEST_PERIOD = 5;

/** The colour of each model: the costliest of the whole run have their own, so that a filter changes none. */
const modelColours = (() => {
  const costs = new Map();
  for (const { call, name } of isLongRun ? steps : []) if (call) costs.set(name, (costs.get(name) ?? 0) + call.usd);
  const ranked = [...costs].sort((a, b) => b[1] - a[1]).slice(0, MODEL_COLOURS.length);
  return new Map(ranked.map(([model], rank) => [model, MODEL_COLOURS[rank]]));
})();

/** A chart whose columns are periods of the local clock. A subclass has `shapesIn(width, floor)`. */
class TimeChart extends Chart {
  /** `range` is the time to show, from the start of the run. */
  show(someSteps, range) {
    this.steps = someSteps.filter((step) => step.call || step.kind === "tool");
    this.range = range;
    this.redraw(this.keys());
  }

  shapes(width, height) {
    const [from, to] = this.range;
    const room = width - MARGIN.left;
    const period = roundTimeStep(Math.max(((to - from) * NARROWEST_PERIOD) / room, SECOND));
    const clockAtStart = run.startMs + zoneAt(from).offsetMs;
    const first = Math.floor((clockAtStart + from + 0.001) / period) * period - clockAtStart;
    this.columns = Array.from({ length: Math.max(Math.ceil((to - first - 0.001) / period), 1) }, (_, i) => ({
      from: first + i * period,
      to: first + (i + 1) * period,
      steps: [],
    }));
    for (const step of this.steps)
      this.columns[this.clamped(Math.floor((step.startMs + 0.001 - first) / period))].steps.push(step);
    this.pitch = room / this.columns.length;

    const between = roundTimeStep((period * 70) / this.pitch);
    const labels = multiplesWithin(clockAtStart + first, clockAtStart + to, between).map((clock) => {
      const x = this.left((clock - clockAtStart - first) / period);
      const time = new Date(clock).toISOString();
      const text = clock % DAY ? time.slice(11, between < MINUTE ? 19 : 16) : time.slice(5, 10);
      return x < width - 24 && label(x, height - 4, "middle", text);
    });
    return [this.shapesIn(width, height - MARGIN.bottom), labels];
  }

  titleOf({ from, to }) {
    return `${clockTime(from + 0.001)}, for ${tickTime(Math.round(to - from), SECOND)}`;
  }

  choose({ from, to }) {
    const filter = new Map([...state.filter, ["since", addressTime(from)], ["until", addressTime(to)]]);
    go({ isOverview: false, filter });
  }
}

/** Stacked by model, with a mark where calls failed or were retried. */
class CostChart extends TimeChart {
  constructor(holder) {
    super(holder, "Cost over time.");
  }

  keys() {
    const hasErrors = this.steps.some(({ call, error }) => call && (error || call.retries));
    const models = this.byModel(this.steps).map(({ colour, name }) => [colour, name]);
    return hasErrors ? [...models, ["mark error", "failed or retried"]] : models;
  }

  byModel(someSteps) {
    const calls = someSteps.filter((step) => step.call);
    const groups = Map.groupBy(calls, (step) => (modelColours.has(step.name) ? step.name : "Other models"));
    return [...modelColours, ["Other models", "other"]]
      .filter(([name]) => groups.has(name))
      .map(([name, colour]) => ({ name, colour, calls: groups.get(name) }));
  }

  shapesIn(width, floor) {
    const costOfAll = (calls) => calls.reduce((sum, { call }) => sum + call.usd, 0);
    const stacks = this.columns.map((column) =>
      this.byModel(column.steps).map(({ colour, calls }) => [colour, costOfAll(calls)]),
    );
    const top = Math.max(...stacks.map((stack) => stack.reduce((sum, [, usd]) => sum + usd, 0))) || 0.01;
    const bars = new Bars();
    stacks.forEach((stack, column) => {
      const heights = stack.map(([colour, usd]) => [colour, (usd / top) * (floor - MARGIN.top)]);
      bars.stack(this.left(column), this.thickness, floor, heights);
    });
    const errors = this.columns.map(
      (column) => column.steps.filter(({ call, error }) => call && (error || call.retries)).length,
    );
    const write = (usd) => `$${usd < 1000 ? Number(usd.toPrecision(3)) : compact(usd)}`;
    const step = roundStep((top * 24) / (floor - MARGIN.top));
    return [this.grid(width, floor, top, step, write), bars.elements(), this.marks("error", errors)];
  }

  describe(column) {
    const totals = totalsOf(column.steps);
    const { modelCalls, modelErrors, retries } = totals;
    return [
      this.titleOf(column),
      html("p", { class: "quiet" }, joined([counted(modelCalls, "model call"), totalCost(totals)])),
      this.byModel(column.steps).map(({ colour, name, calls }) => tipLine(colour, name, totalCost(totalsOf(calls)))),
      modelErrors && tipLine("mark error", "Failed", whole(modelErrors)),
      retries && tipLine("mark error", "Retries", whole(retries)),
    ];
  }
}

const LATENCY_LINES = [
  { colour: "first-chunk", name: "model p50", rank: 50, counts: isTimed },
  { colour: "chat", name: "model p95", rank: 95, counts: isTimed },
  { colour: "tool", name: "tools p95", rank: 95, counts: (step) => step.kind === "tool" },
];

class LatencyChart extends TimeChart {
  constructor(holder) {
    super(holder, "Latency over time.");
  }

  keys() {
    this.lines = LATENCY_LINES.filter(({ counts }) => this.steps.some(counts));
    return this.lines.map(({ colour, name }) => [colour, name]);
  }

  /** Undefined for a period with no such step. */
  latencyIn(column, { counts, rank }) {
    const times = column.steps.filter(counts).map((step) => step.ms);
    return percentiles(times, rank)[0];
  }

  shapesIn(width, floor) {
    const series = this.lines.map((line) => this.columns.map((column) => this.latencyIn(column, line)));
    const top = Math.max(...series.flat().map((ms) => ms ?? 0)) || 1;
    const paths = series.map((times, i) => {
      // A period with no call breaks the line, and a point that stands alone is a dash.
      const points = times.map((ms, column) => {
        if (ms === undefined) return "";
        const y = floor - (ms / top) * (floor - MARGIN.top);
        const [isFirst, isLast] = [column - 1, column + 1].map((other) => times[other] === undefined);
        if (isFirst && isLast) return `M${this.left(column)},${y}h${this.thickness}`;
        return `${isFirst ? "M" : "L"}${this.left(column + 0.5)},${y}`;
      });
      return svg("path", { class: `line ${this.lines[i].colour}`, d: points.join("") });
    });
    const step = roundTimeStep((top * 24) / (floor - MARGIN.top));
    return [this.grid(width, floor, top, step, (ms) => tickTime(ms, step)), paths];
  }

  describe(column) {
    const lines = this.lines.map((line) => {
      const ms = this.latencyIn(column, line);
      return tipLine(line.colour, line.name, ms === undefined ? NOTHING : duration(ms));
    });
    return [this.titleOf(column), lines];
  }
}
