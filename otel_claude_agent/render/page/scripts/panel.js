// The panel for one step or trace.

const LEADING_STEPS = 5;

/** Which sections are open. A choice lasts from one step to the next. */
const unfoldedSections = new Set(["split", "costliest", "slowest-steps", "blocks", "change", "content", "events"]);

function section(key, title, remark, contents) {
  const body = html("div");
  const load = () => body.hasChildNodes() || fill(body, {}, contents());
  const ontoggle = () => {
    unfoldedSections[details.open ? "add" : "delete"](key);
    if (details.open) load();
  };
  const summary = html("summary", {}, title, remark && quiet(remark));
  const open = unfoldedSections.has(key) ? "" : undefined;
  const details = html("details", { id: `panel-${key}`, open, ontoggle }, summary, body);
  if (details.open) load();
  return details;
}

function pairTable(pairs, kind = "") {
  const row = ([name, value]) => html("tr", {}, html("td", {}, name), html("td", {}, shortened(value)));
  return [html("table", { class: `attributes ${kind}` }, html("tbody", {}, pairs.map(row)))];
}

function leadingSteps(key, title, someSteps, figureOf, write) {
  const leading = largestFirst(someSteps.filter(figureOf), figureOf).slice(0, LEADING_STEPS);
  const row = (step) =>
    html(
      "tr",
      {},
      html("td", {}, html("a", { href: linkTo(step) }, step.title), step.miss && [" ", tag("miss", "miss")]),
      html("td", {}, write(step)),
    );
  return leading.length && section(key, title, "", () => [html("table", {}, html("tbody", {}, leading.map(row)))]);
}

/** For a trace, an agent, or another step with steps below it. */
function sectionsOfParent(item) {
  const below = item.steps.filter((step) => step !== item && (step.call || step.kind === "tool"));
  const timeOf = (step) => step.ms;
  return [
    !item.parent && section("split", "Where the time went", "", () => timeSplit(item.trace)),
    leadingSteps("slowest-steps", "Slowest steps", below, timeOf, (step) => duration(step.ms)),
    leadingSteps("costliest", "Costliest calls", below, (step) => step.call?.usd, costOf),
  ];
}

function blocksSection(step, pointed) {
  if (!step.detail.stretches) return html("small", {}, "The span of this call does not list its prompt's blocks.");
  const blocks = blocksOf(step.detail);
  return section("blocks", "Prompt", counted(blocks.length, "block"), () => [blockTable(step, blocks, pointed)]);
}

function changesSection(detail, before) {
  const comparesText = before?.detail.request && detail.request;
  if (!detail.change && !comparesText) return undefined;
  const since = html("a", { href: linkTo(before) }, `since step ${before.number}`);
  return section("change", "Changes", since, () => [
    detail.change && html("p", {}, detail.change),
    comparesText && changedMessages(before.detail, detail),
  ]);
}

function promptSections(step, pointed) {
  const { detail } = step;
  const before = numbered[detail.before];
  const { skipped, onlyNew } = detail.request ?? {};
  const lacking = skipped
    ? `the span lacks the first ${whole(skipped)}`
    : onlyNew && before && "the span has only the new ones";
  const sections = [step.call && blocksSection(step, pointed), changesSection(detail, before)];
  // What changed is the answer to a miss, so there it comes first.
  if (step.miss) sections.reverse();
  return [sections, detail.request && section("messages", "Messages sent", lacking, () => messageList(detail))];
}

function detailSections(step, pointed) {
  if (step.detailLine === null)
    return html("small", {}, "The page has no room for this step's attributes and prompt. show --step has them.");
  const { pieces, events, attributeNames, attributeValues, missPlace } = step.detail;
  const attributes = run.attributeNames[attributeNames].map((name, i) => [name, attributeValues[i]]);
  const content = () => inBatches(pieces, (piece) => pieceBox({ piece }));
  return [
    promptSections(step, pointed ?? missPlace),
    pieces && section("content", step.kind === "tool" ? "Call" : "Reply", "", content),
    events && section("events", "Events", whole(events.length), () => pairTable(events, "events")),
    attributes.length && section("attributes", "Attributes", whole(attributes.length), () => pairTable(attributes)),
    !run.hasContent &&
      html("small", {}, "For messages and results, run with --capture-content and report with --include-content."),
  ];
}

function noticesOf(item, isListed) {
  const notice = (colour, title, text) =>
    html("p", { class: `notice ${colour}` }, html("b", {}, title), text && html("small", {}, shortened(text)));
  const advice = texts[item.detail?.advice];
  return [
    !isListed && notice("other", "The filter hides this step from the list."),
    item.error && notice("error", `Failed: ${item.error}`, texts[item.detail.errorText]),
    item.miss && notice("miss", `Cache: ${item.miss}`, advice && `Fix: ${advice}`),
  ];
}

/** `pointed` is the place of a block to point out. `actions` has what the buttons do: previous, next and close. */
function drawPanel(item, { pointed, isListed, actions }) {
  const button = (id, sign, name) =>
    html("button", { id, "aria-label": name, title: name, onclick: actions[id] }, sign);
  const panel = byId("detail");
  const focused = panel.contains(document.activeElement) && document.activeElement;
  refill(
    panel,
    html(
      "div",
      { class: "top" },
      html("h2", {}, swatch(item.kind), item.title),
      button("previous", "↑", "Previous step (k)"),
      button("next", "↓", "Next step (j)"),
      button("close", "✕", "Close (Esc)"),
    ),
    noticesOf(item, isListed),
    figureList(item),
    item.result?.isMatchedByOrder &&
      html("small", {}, "This turn called the tool more than once. Calls and results are matched by their order."),
    item.hasChildren && sectionsOfParent(item),
    item.kind !== "trace" && detailSections(item, pointed),
  );
  panel.scrollTop = 0;
  if (focused) (byId(focused.id) ?? panel).focus();
}
