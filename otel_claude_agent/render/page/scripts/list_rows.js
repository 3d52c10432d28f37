// What a row of the list shows of a step or a trace.

const INDENT = 14;
const DEEPEST_INDENT = 12;
const KIND_NAMES = { chat: "model call", tool: "tool call", agent: "agent", other: "span", trace: "trace" };

const colourOf = (item) => (item.error ? "error" : item.kind);

/** A tool call's is what its result cost in later prompts. Any other's is that of the calls below it. */
function costOf(item) {
  if (item.kind !== "tool") return totalCost(totalsBelow(item));
  return item.result ? resultCost(item.result.usd) : "";
}

function tokenCells(item) {
  if (item.kind === "tool") return [item.result && `+${whole(item.result.tokens)}`, ""];
  const { tokensIn, tokensOut, partialCalls } = totalsBelow(item);
  if (!tokensIn && !tokensOut) return ["", ""];
  return [whole(tokensIn), partialCalls && !tokensOut ? "?" : whole(tokensOut)];
}

function remarksOn(item, isRoot) {
  const retries = item.call?.retries;
  return [
    item.error && tag("error", `failed: ${item.error}`),
    retries && tag("retry", counted(retries, "retry", "retries")),
    item.miss && tag("miss", `cache: ${item.miss}`),
    quiet(joined([isRoot && clockTime(item.startMs), item.preview?.slice(0, 200)])),
  ];
}

/** `timeline` is the cell with its bar. */
function cellsOf(item, level, isRoot, timeline) {
  const cell = (name, ...children) => html("span", { class: name }, children);
  const [tokensIn, tokensOut] = tokenCells(item);
  const guides = { width: `${INDENT * Math.min(level, DEEPEST_INDENT)}px` };
  const kind = { class: `swatch ${colourOf(item)}`, role: "img", "aria-label": KIND_NAMES[item.kind] };
  const isResult = item.kind === "tool";
  return [
    cell("number", item.number && String(item.number)),
    cell(
      "name",
      html("span", { class: "guides", style: guides }),
      cell("twisty"),
      item.kind !== "trace" && html("i", kind),
      cell("title", item.name),
      remarksOn(item, isRoot),
    ),
    timeline,
    cell("time", duration(item.ms)),
    cell("in", tokensIn),
    cell("out", tokensOut),
    html(
      "span",
      { class: isResult ? "cost quiet" : "cost", title: isResult ? "Of its result, in later prompts" : undefined },
      costOf(item),
    ),
  ];
}
