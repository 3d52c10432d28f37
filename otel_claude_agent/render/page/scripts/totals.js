// Adds up some steps, and draws the totals as tiles.

const COUNTS = ["modelCalls", "unpricedCalls", "partialCalls", "simulatedCalls", "estimatedCalls"];

/** The figures of `summary` in the report's JSON, but for the time. Also what the tools' results cost. */
function totalsOf(someSteps) {
  const totals = { modelErrors: 0, retries: 0, toolCalls: 0, toolErrors: 0, resultsUsd: null, lostUsd: 0 };
  Object.assign(totals, { tokensIn: 0, tokensOut: 0, cacheRead: 0, cacheWrite: 0, thinking: 0 });
  const callsCounted = run.callCounts.map(() => 0);
  let [usd, hasPrice] = [0, false];
  for (const { call, result, kind, error } of someSteps) {
    if (kind === "tool") {
      totals.toolCalls++;
      if (error) totals.toolErrors++;
      if (result) totals.resultsUsd += result.usd;
    }
    if (!call) continue;
    if (error) totals.modelErrors++;
    callsCounted[call.countsAs]++;
    totals.retries += call.retries;
    totals.tokensIn += call.tokensIn;
    totals.tokensOut += call.tokensOut;
    totals.cacheRead += call.cacheRead;
    totals.cacheWrite += call.cacheWrite;
    totals.thinking += call.thinking;
    totals.lostUsd += call.lostUsd;
    usd += call.usd;
    hasPrice ||= call.usd !== null;
  }
  for (const name of COUNTS)
    totals[name] = callsCounted.reduce((sum, calls, kind) => sum + calls * run.callCounts[kind][name], 0);
  const isUnknown = !hasPrice && (totals.unpricedCalls || totals.partialCalls);
  totals.costUsd = isUnknown ? null : Number(usd.toFixed(10));
  totals.cacheHitRate = totals.tokensIn ? Number((totals.cacheRead / totals.tokensIn).toFixed(6)) : null;
  return totals;
}

const rememberedTotals = new Map();

/** Of a step or a trace, with all below it. */
function totalsBelow(item) {
  if (!rememberedTotals.has(item)) rememberedTotals.set(item, totalsOf(item.steps));
  return rememberedTotals.get(item);
}

/** What a tool call's result cost. Where the page lacks some prompts, others may have carried it too. */
const resultCost = (usd) => atLeast(dollars(usd), !run.hasAllDetails);

const isTimed = (step) => step.call && run.callCounts[step.call.countsAs].timedCalls;

/** The time of the nearest rank to each percentile. */
function percentiles(timesMs, ...ranks) {
  const sorted = Float64Array.from(timesMs).sort();
  return ranks.map((rank) => sorted[Math.ceil((sorted.length * rank) / 100) - 1]);
}

/** The time during which at least one of the model calls, tool calls and agents was running. */
function busyMs(someSteps) {
  const counted = someSteps.filter((step) => step.number);
  const starts = Float64Array.from(counted.map((step) => step.startMs)).sort();
  const ends = Float64Array.from(counted.map((step) => step.startMs + step.ms)).sort();
  return ends.reduce((sum, end, i) => sum + end - Math.max(starts[i], ends[i - 1] ?? -Infinity), 0);
}

function costTile(totals) {
  if (!totals.modelCalls && Number.isFinite(totals.resultsUsd))
    return ["Cost of the results", resultCost(totals.resultsUsd), "in later prompts"];
  const { unpricedCalls, partialCalls, simulatedCalls, estimatedCalls } = totals;
  const doubts = [
    unpricedCalls && `without ${counted(unpricedCalls, "unpriced call")}`,
    partialCalls && `output unknown for ${counted(partialCalls, "call")}`,
    simulatedCalls && `simulated for ${counted(simulatedCalls, "call")}`,
    estimatedCalls && `estimated for ${counted(estimatedCalls, "call")}`,
    totals.gaps?.length && "the run is incomplete",
  ];
  return ["Cost", totalCost(totals) || NOTHING, joined(doubts)];
}

/** Of the model calls, or where there is none, of the tool calls. */
function latencyTile(someSteps) {
  const calls = someSteps.filter(isTimed);
  const timed = calls.length ? calls : someSteps.filter((step) => step.kind === "tool");
  const name = timed === calls || !timed.length ? "Latency, p95" : "Tool latency, p95";
  if (!timed.length) return [name, NOTHING, ""];
  const times = timed.map((step) => step.ms);
  const [p50, p95] = percentiles(times, 50, 95);
  return [name, duration(p95), `p50 ${duration(p50)}`];
}

/** A name, a figure and a remark for each tile. With no filter, they are the whole run's own. */
function tilesOf(someSteps, isWholeRun) {
  const gaps = run.summary.gaps.filter((gap) => gap.measures.includes("cost"));
  const totals = { ...(isWholeRun ? run.summary : totalsOf(someSteps)), gaps };
  const { tokensIn, tokensOut, partialCalls, cacheHitRate, modelErrors, retries } = totals;
  const saved = isWholeRun && run.netSavedUsd;
  const savings = saved && `${dollars(Math.abs(saved))} ${saved > 0 ? "saved" : "lost"}, net`;
  const failures = [`${whole(modelErrors)} failed`, retries && counted(retries, "retry", "retries")];
  return [
    costTile(totals),
    ["Tokens in", whole(tokensIn), `${atLeast(whole(tokensOut), partialCalls)} out`],
    ["Cache hit rate", cacheHitRate === null ? NOTHING : percent(cacheHitRate), savings],
    ["Model calls", whole(totals.modelCalls), joined(failures)],
    ["Tool calls", whole(totals.toolCalls), `${whole(totals.toolErrors)} failed`],
    latencyTile(someSteps),
    ["Duration", duration(totals.totalDurationMs ?? busyMs(someSteps)), "idle time left out"],
  ];
}

function drawTiles(holder, tiles) {
  const tile = ([name, figure, remark]) =>
    html("div", {}, html("dt", {}, name), html("dd", {}, figure, html("small", {}, remark)));
  refill(holder, tiles.map(tile));
}
