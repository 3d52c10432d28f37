// The figures at the top of a panel, and where a trace's time went.

const NO_VALUE = "(none)";
const NO_AGENT = "(no agent)";
const FACET_NAMES = { agent: "Agent", stop: "Stop reason", "where.site": "Called from", "where.http.route": "Route" };

function spendFigures(item) {
  const totals = totalsBelow(item);
  if (!totals.tokensIn && !totals.tokensOut) return [];
  return [
    [item.kind === "tool" ? "Cost of calls inside" : "Cost", totalCost(totals)],
    ["Lost to misses", totals.lostUsd && dollars(totals.lostUsd)],
    ["Model calls", !item.call && whole(totals.modelCalls)],
    ["Tokens in", whole(totals.tokensIn)],
    ["Cache read", whole(totals.cacheRead)],
    ["Cache write", whole(totals.cacheWrite)],
    ["Tokens out", atLeast(whole(totals.tokensOut), totals.partialCalls)],
    ["Thinking", totals.thinking && whole(totals.thinking)],
  ];
}

function resultFigures({ result }) {
  if (!result) return [];
  return [
    ["Result", counted(result.tokens, "token")],
    ["Sent", atLeast(counted(result.sends, "time"), !run.hasAllDetails)],
    ["Result's cost", resultCost(result.usd)],
  ];
}

function timeFigures({ ms, startMs, call, detail }) {
  const waitedMs = call?.waits.reduce((sum, [from, to]) => sum + to - from, 0);
  return [
    ["Time", duration(ms) + (detail?.isInferred ? ", inferred" : "")],
    ["First chunk", call?.firstChunkMs && duration(call.firstChunkMs)],
    ["Retries", call?.retries && whole(call.retries)],
    ["Waited to retry", waitedMs && duration(waitedMs)],
    ["Started", localTime(startMs)],
  ];
}

/** Each of these adds its value to the filter. */
function filterFigures(item) {
  const isShown = ([key, value]) =>
    (Object.hasOwn(FACET_NAMES, key) || key.startsWith(LABEL_KEY)) && value !== NO_VALUE && value !== NO_AGENT;
  const { facets } = item.kind === "trace" ? steps[item.first] : item;
  const conditions = [
    ...facets.filter(isShown).map(([key, value]) => [FACET_NAMES[key] ?? keyName(key), key, value]),
    ["Conversation", "conversation", item.conversation],
    ["Trace", "trace", traces.length > 1 && item.trace.id],
  ];
  return conditions.map(([name, key, value]) => {
    const onclick = () => changeFilter({ [key]: value });
    return [name, value, value && html("button", { class: "more", title: `Filter by ${value}`, onclick }, value)];
  });
}

function figureList(item) {
  const figures = [
    ...resultFigures(item),
    ...spendFigures(item),
    ...timeFigures(item),
    ...filterFigures(item),
    ["Request", item.call?.requestId],
    ["Content", item.detail?.isCut && "cut when it was captured"],
  ];
  const figure = ([name, text, shown = text]) =>
    text && html("div", { class: text.length > 26 ? "widest" : text.length > 15 ? "wide" : undefined }, html("dt", {}, name), html("dd", {}, shown));
  return html("dl", { class: "figures" }, figures.map(figure));
}

function timeSplit(trace) {
  const parts = [
    ["chat", "Model", trace.modelMs],
    ["tool", "Tools", trace.toolMs],
    ["retry", "Waiting to retry", trace.retryWaitMs],
    ["other", "The rest", trace.otherMs],
  ].filter(([, , ms]) => ms > 0);
  const piece = ([colour, , ms]) => html("i", { class: colour, style: { width: asPercent(ms / trace.ms) } });
  const keys = parts.map(([colour, name, ms]) => [colour, `${name} ${duration(ms)} (${percent(ms / trace.ms)})`]);
  return [html("div", { class: "split" }, parts.map(piece)), html("p", { class: "legend" }, legendOf(keys))];
}
