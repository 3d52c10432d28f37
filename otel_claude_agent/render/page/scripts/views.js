// Makes the overview, the list and the panel show the state. Each is drawn only when it is in sight.

const list = new List(moveTo);
const overviewCharts = chartsIn("overview-chart", "cost-chart", "latency-chart");
const listCharts = chartsIn("steps-chart", "steps-cost-chart", "steps-latency-chart");
/** The steps that pass the filter. */
let matches = steps;
/** What each part of the page was last drawn for. */
const drawnFor = new Map();

function chartsIn(context, cost, latency) {
  return {
    context: new ContextChart(byId(context)),
    cost: new CostChart(byId(cost)),
    latency: new LatencyChart(byId(latency)),
  };
}

function isStale(part, key) {
  const wasDrawn = drawnFor.get(part) === key;
  drawnFor.set(part, key);
  return !wasDrawn;
}

/** The time that the filter asks for, or else all of the run. */
function timeRange() {
  const limit = (key, otherwise) => {
    const ms = msOf(state.filter.get(key));
    return Number.isFinite(ms) ? ms : otherwise;
  };
  const from = Math.max(limit("since", 0), -DAY);
  return [from, Math.max(Math.min(limit("until", runMs), runMs + DAY), from + SECOND)];
}

function drawOverview() {
  drawTiles(byId("tiles"), tilesOf(matches, !state.filter.size));
  const { context, cost, latency } = overviewCharts;
  byId("over-time").hidden = !isLongRun;
  for (const chart of isLongRun ? [cost, latency] : []) chart.show(matches, timeRange());
  // Of many calls whose prompts and cache are unknown, it would only repeat the cost over time.
  const saysNothing = isLongRun && run.layers.length === 1 && !run.summary.cacheReadTokens;
  context.show(saysNothing ? [] : matches);
}

/** One trace or conversation is best seen call by call, and many of them over time. */
function drawAboveTheList() {
  drawTiles(byId("totals"), tilesOf(matches, !state.filter.size));
  const isOneThread = traces.length === 1 || state.filter.has("trace") || state.filter.has("conversation");
  const isOverTime = isLongRun && !isOneThread;
  listCharts.context.show(isOverTime ? [] : matches);
  for (const chart of [listCharts.cost, listCharts.latency]) chart.show(isOverTime ? matches : [], timeRange());
}

function drawInspector(filterKey, before) {
  const { open, order, block } = state;
  byId("detail").hidden = !open;
  if (isStale("above the list", filterKey)) drawAboveTheList();
  const isNewList = isStale("list", `${order} ${filterKey}`);
  if (isNewList) {
    drawToolbar(state, matches);
    list.show(matches, order);
  }
  // A new order is asked for to see its top.
  const staysAtTheTop = order !== before.order && open === before.open && !before.isOverview;
  if (open && !staysAtTheTop) list.choose(open);
  else if (!isNewList) list.choose(list.current);
  listCharts.context.mark(open ?? list.current);
  if (!open) return;
  const actions = { previous: () => list.move(-1), next: () => list.move(1), close: closePanel };
  const isListed = !state.filter.size || list.unfolded.includes(open) || matches.includes(open);
  drawPanel(open, { pointed: block, isListed, actions });
}

function showState(before) {
  const { isOverview, filter, message } = state;
  const filterKey = JSON.stringify([...filter]);
  if (isStale("filter", filterKey)) {
    matches = stepsPassing(filter);
    drawChips(filter);
    document.body.classList.toggle("filtered", filter.size > 0);
  }
  refill(byId("message"), message).hidden = !message;
  byId("summary").hidden = !isOverview;
  byId("inspector").hidden = isOverview;
  byId(isOverview ? "to-overview" : "to-steps").setAttribute("aria-current", "page");
  byId(isOverview ? "to-steps" : "to-overview").removeAttribute("aria-current");
  if (!isOverview) drawInspector(filterKey, before);
  else if (isStale("overview", filterKey)) drawOverview();
  keepFocusInSight();
}

/** The keys work on what has the focus, so it goes to the view whenever its element has left the page. */
function keepFocusInSight() {
  const view = byId(state.isOverview ? "summary" : "inspector");
  const focused = document.activeElement;
  if (view.contains(focused) && focused.checkVisibility()) return;
  const listOrPanel = byId("tree").checkVisibility() ? byId("tree") : byId("detail");
  (state.isOverview ? view : listOrPanel).focus({ preventScroll: true });
}

/** An open panel follows the chosen row. */
function moveTo(item) {
  if (state.open) return go({ open: item }, { amends: true });
  list.choose(item);
  listCharts.context.mark(item);
}

function closePanel() {
  go({ open: undefined });
  byId("tree").focus();
}
