// The run's traces and steps, from the data that rows.py describes.

const run = JSON.parse(byId("data").textContent);
const { texts } = run;
const linesOf = (id) => byId(id).textContent.split("\n").slice(0, -1);

/** A class whose objects read a row's fields by name. Those in `textFields` are indexes into the texts. */
function rowClass(name, textFields = []) {
  class Row {
    constructor(row) {
      this.row = row;
    }
  }
  run.fields[name].forEach((field, position) => {
    const plain = function () {
      return this.row[position];
    };
    const text = function () {
      return texts[this.row[position] ?? -1];
    };
    Object.defineProperty(Row.prototype, field, { get: textFields.includes(field) ? text : plain });
  });
  return Row;
}

const CallFigures = rowClass("CallFigures", ["miss", "requestId"]);
const ResultFigures = rowClass("ResultFigures");
const PromptStretch = rowClass("PromptStretch");

/** A model call, a tool call, an agent, or a span around them. */
class Step extends rowClass("StepRow", ["kind", "name", "error", "conversation", "preview"]) {
  static #detailLines;
  #detail;

  constructor(row, index, trace, parent) {
    super(row);
    const { callFigures, resultFigures } = this;
    this.call = callFigures && new CallFigures(callFigures);
    this.result = resultFigures && new ResultFigures(resultFigures);
    this.index = index;
    /** The index past the last step below it. */
    this.end = index + 1;
    this.trace = trace;
    this.parent = parent;
  }

  /** What only its panel shows. Empty if the page had no room for that. */
  get detail() {
    Step.#detailLines ??= linesOf("detail-lines");
    return (this.#detail ??= this.detailLine === null ? {} : JSON.parse(Step.#detailLines[this.detailLine]));
  }

  get hasChildren() {
    return this.end > this.index + 1;
  }

  get miss() {
    return this.call?.miss;
  }

  get title() {
    return this.number ? `Step ${this.number} · ${this.name}` : this.name;
  }

  /** Itself and all below it. */
  get steps() {
    return steps.slice(this.index, this.end);
  }

  /** Its keys and values: see filters.py. */
  get facets() {
    return run.facetSets[this.facetSet].map((index) => run.facets[index]);
  }
}

/** A trace. One with several roots has a row of its own, which can be folded and opened as a step can. */
class Trace extends rowClass("TraceRow") {
  constructor(row, first) {
    super(row);
    this.first = first;
    this.index = first - 0.5;
    this.trace = this;
    this.kind = "trace";
    this.name = this.title = "Trace";
  }

  get hasChildren() {
    return this.stepCount > 1;
  }

  /** The row that stands for it. */
  get heading() {
    return steps[this.first].parent ?? steps[this.first];
  }

  get steps() {
    return steps.slice(this.first, this.first + this.stepCount);
  }
}

const steps = [];
const traces = [];
const numbered = [];

for (const line of linesOf("trace-lines")) {
  const [traceRow, stepRows] = JSON.parse(line);
  const trace = new Trace(traceRow, steps.length);
  const level = run.fields.StepRow.indexOf("level");
  const aboveRoots = stepRows.filter((row) => !row[level]).length > 1 ? trace : undefined;
  const path = [];
  for (const row of stepRows) {
    while (path.length && path.at(-1).level >= row[level]) path.pop().end = steps.length;
    const step = new Step(row, steps.length, trace, path.at(-1) ?? aboveRoots);
    if (step.number) numbered[step.number] = step;
    steps.push(step);
    path.push(step);
  }
  for (const step of path) step.end = steps.length;
  traces.push(trace);
}

const runMs = traces.reduce((latest, trace) => Math.max(latest, trace.startMs + trace.ms), 0);

/** The rows of a chain after `before`, up to `last`. Each row begins with the index of the one before it. */
function chain(table, last, before = -1) {
  const rows = [];
  for (let index = last; index >= 0 && index !== before; index = table[index][0]) rows.push(table[index]);
  return rows.reverse();
}

/** The offset in milliseconds and the name of the time zone in which the page was written. */
function zoneAt(ms) {
  const [, seconds, name] = run.zones.findLast(([from]) => from <= ms) ?? run.zones[0];
  return { offsetMs: seconds * SECOND, name };
}

/** As in 2027-01-31 14:30:00, for a time counted from the start of the run. */
const clockTime = (ms) =>
  new Date(run.startMs + ms + zoneAt(ms).offsetMs).toISOString().slice(0, 19).replace("T", " ");
const localTime = (ms) => `${clockTime(ms)} ${zoneAt(ms).name}`;
