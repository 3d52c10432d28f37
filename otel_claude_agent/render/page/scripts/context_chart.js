// The context of each call, stacked by part, over a strip that shows how the cache billed it.

const BILLED_AS = { read: "cache read", written: "cache write", fresh: "not cached" };
const STRIP_HEIGHT = 12;
const WIDEST_COLUMN = 56;

/** The model calls among some steps: each conversation's together, in the order of time. */
function callsByConversation(someSteps) {
  const calls = someSteps.filter((step) => step.call?.tokensIn).sort((a, b) => a.startMs - b.startMs);
  return [...Map.groupBy(calls, (step) => step.conversation).values()].flat();
}

/** Each layer with a call's tokens in it. All is in the last one where the page lacks the prompt. */
function layersOf({ context, tokensIn }) {
  const isLast = (position) => position === run.layers.length - 1;
  return run.layers.map((layer, i) => ({ ...layer, tokens: context[i] ?? (isLast(i) ? tokensIn : 0) }));
}

function billingOf({ tokensIn, cacheRead, cacheWrite }) {
  const tokens = [cacheRead, cacheWrite, Math.max(tokensIn - cacheRead - cacheWrite, 0)];
  return Object.entries(BILLED_AS).map(([colour, name], i) => ({ colour, name, tokens: tokens[i] }));
}

class ContextChart extends Chart {
  constructor(holder) {
    super(holder, "Input tokens of each model call.");
  }

  show(someSteps) {
    this.calls = callsByConversation(someSteps);
    const isUsed = (_, i) => this.calls.some(({ call }) => call.context[i] ?? i === run.layers.length - 1);
    const parts = run.layers.filter(isUsed).map(({ colour, name }) => [colour, name]);
    const misses = this.calls.some((step) => step.miss) ? [["mark miss", "cache miss"]] : [];
    this.redraw(this.calls.length ? [...parts, ...Object.entries(BILLED_AS), ...misses] : []);
  }

  shapes(width, height) {
    const missCounts = this.divide(width - MARGIN.left);
    const stripEnd = height - MARGIN.bottom;
    const floor = stripEnd - STRIP_HEIGHT - 4;
    const tallest = Math.max(...this.columns.map(({ call }) => call.tokensIn));
    const bars = new Bars();
    const scaled = (parts, factor) => parts.map(({ colour, tokens }) => [colour, tokens * factor]);
    this.columns.forEach(({ call }, column) => {
      const x = this.left(column);
      bars.stack(x, this.thickness, floor, scaled(layersOf(call), (floor - MARGIN.top) / tallest));
      bars.stack(x, this.thickness, stripEnd, scaled(billingOf(call), STRIP_HEIGHT / call.tokensIn));
    });
    const every = Math.ceil(110 / this.pitch);
    const hasLabel = (column) => column % every === 0 && this.left(column) < width - 70;
    this.outline = svg("rect", { class: "current", y: MARGIN.top - 3, height: stripEnd - MARGIN.top + 4 });
    this.mark(this.current);
    return [
      this.grid(width, floor, tallest, roundStep(Math.max((tallest * 28) / (floor - MARGIN.top), 1)), compact),
      this.columns.map(({ number }, i) => hasLabel(i) && label(this.left(i), height - 4, "start", `step ${number}`)),
      label(MARGIN.left - 6, stripEnd - 2, "end", "cache"),
      bars.elements(),
      this.marks("miss", missCounts),
      this.outline,
    ];
  }

  /** Where calls outnumber the columns, a column shows its miss, or else its largest call. Counts its misses. */
  divide(room) {
    this.batch = Math.ceil(this.calls.length / (room / 2));
    const batches = [];
    for (let first = 0; first < this.calls.length; first += this.batch)
      batches.push(this.calls.slice(first, first + this.batch));
    const outranks = (a, b) => (Boolean(a.miss) - Boolean(b.miss) || a.call.tokensIn - b.call.tokensIn) > 0;
    this.columns = batches.map((batch) => batch.reduce((best, step) => (outranks(step, best) ? step : best)));
    this.pitch = Math.min(room / this.columns.length, WIDEST_COLUMN);
    return batches.map((batch) => batch.filter((step) => step.miss).length);
  }

  /** Outlines the step that is chosen. */
  mark(step) {
    this.current = step;
    if (!this.outline) return;
    const column = Math.floor(this.calls.indexOf(step) / this.batch);
    fill(this.outline, { x: this.left(column) - 1, width: column < 0 ? 0 : this.pitch + 1 });
  }

  describe(step) {
    const line = ({ colour, name, tokens }) => tokens && tipLine(colour, name, whole(tokens));
    return [
      step.title,
      html("p", { class: "quiet" }, joined([`${whole(step.call.tokensIn)} tokens in`, costOf(step)])),
      layersOf(step.call).reverse().map(line),
      billingOf(step.call).map(line),
      step.miss && tipLine("mark miss", step.miss),
    ];
  }

  choose(step) {
    openItem(step);
  }
}
