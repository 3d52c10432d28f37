// The panel for one step.

const COSTLIEST_CALLS = 5;

/** Which sections are open. A choice lasts from one step to the next. */
const isUnfolded = { costliest: true, blocks: true, change: true, content: true, events: true };

function section(key, title, remark, contents) {
  const body = html("div");
  const load = () => body.hasChildNodes() || fill(body, {}, contents());
  const ontoggle = () => (isUnfolded[key] = details.open) && load();
  const summary = html("summary", {}, title, remark && quiet(remark));
  const details = html(
    "details",
    { id: key, open: isUnfolded[key] ? "" : undefined, ontoggle },
    summary,
    body,
  );
  if (isUnfolded[key]) load();
  return details;
}

const pairsOf = (indexes) => indexes.map((index) => run.pairs[index].map((text) => texts[text]));

function pairTable(indexes) {
  const row = ([name, value]) => html("tr", {}, html("td", {}, name), html("td", {}, shortened(value)));
  return [html("table", { class: "attributes" }, html("tbody", {}, pairsOf(indexes).map(row)))];
}

function figureList(step) {
  const figure = (name, value, shown = value) =>
    html(
      "div",
      { class: value.length > 15 ? "wide" : undefined },
      html("dt", {}, name),
      html("dd", {}, shown),
    );
  const conversation = texts[step.conversation];
  const href = `${linkTo(step)}&${new URLSearchParams({ conversation })}`;
  return html(
    "dl",
    { class: "figures" },
    pairsOf(step.figures).map(([name, value]) => figure(name, value)),
    conversation && figure("Conversation", conversation, html("a", { href }, conversation)),
  );
}

function costliestBelow(step) {
  const end = steps.findIndex((each) => each.index > step.index && each.level <= step.level);
  const below = steps
    .slice(step.index + 1, end < 0 ? undefined : end)
    .filter((each) => each.kind === "chat" && each.usd);
  const row = (call) =>
    html(
      "tr",
      {},
      html(
        "td",
        {},
        html("a", { href: linkTo(call) }, titleOf(call)),
        call.miss && [" ", tag("miss", "miss")],
      ),
      html("td", {}, `${whole(call.tokensIn)} in`),
      html("td", {}, call.cost),
    );
  const rows = below
    .sort((a, b) => b.usd - a.usd)
    .slice(0, COSTLIEST_CALLS)
    .map(row);
  return (
    rows.length &&
    section("costliest", "Costliest calls", "", () => [html("table", {}, html("tbody", {}, rows))])
  );
}

function promptSections(step, pointed) {
  const before = steps[step.before];
  const comparesText = before?.request && step.request;
  const blocks = step.prompt && blocksOf(step);
  const { skipped, onlyNew } = step.request ?? {};
  const lacking = skipped
    ? `the span lacks the first ${whole(skipped)}`
    : onlyNew && before && "the span has only the new ones";
  const since = before && html("a", { href: linkTo(before) }, `since step ${before.number}`);
  const sections = [
    blocks
      ? section("blocks", "Prompt", counted(blocks.length, "block"), () => [
          blockTable(step, blocks, pointed),
        ])
      : step.kind === "chat" &&
        html("p", { class: "quiet" }, "This span does not describe its prompt's blocks."),
    (step.change || comparesText) &&
      section("change", "Changes", since, () => [
        step.change && html("p", {}, step.change),
        comparesText && changedMessages(before, step),
      ]),
  ];
  // What changed is the answer to a miss, so there it comes first.
  if (step.miss) sections.reverse();
  return [sections, step.request && section("messages", "Messages sent", lacking, () => messageList(step))];
}

/** `actions` has what the buttons do: previous, next and close. */
function showDetail(step, pointed, actions) {
  const button = (id, sign, name) =>
    html("button", { id, "aria-label": name, title: name, onclick: actions[id] }, sign);
  const notice = (title, text) =>
    html("p", { class: "notice error" }, html("b", {}, title), text && html("small", {}, shortened(text)));
  const panel = byId("detail");
  const focused = panel.contains(document.activeElement) && document.activeElement;
  panel.replaceChildren();
  fill(panel, {}, [
    html(
      "div",
      { class: "top" },
      html("h2", {}, swatch(step.kind), titleOf(step)),
      button("previous", "↑", "Previous step (k)"),
      button("next", "↓", "Next step (j)"),
      button("close", "✕", "Close (Esc)"),
    ),
    step.error && notice(`Failed: ${step.error}`, texts[step.errorText]),
    step.miss && notice(`Cache: ${step.miss}`, texts[step.advice]),
    figureList(step),
    step.hasChildren && costliestBelow(step),
    promptSections(step, pointed ?? step.missPlace),
    step.pieces &&
      section("content", step.kind === "tool" ? "Call" : "Reply", "", () =>
        inBatches(step.pieces, (piece) => pieceBox({ piece })),
      ),
    step.events && section("events", "Events", whole(step.events.length), () => pairTable(step.events)),
    step.attributes &&
      section("attributes", "Attributes", whole(step.attributes.length), () => pairTable(step.attributes)),
    !run.hasContent &&
      html(
        "small",
        {},
        "For messages and results, run with --capture-content and report with --include-content.",
      ),
  ]);
  panel.scrollTop = 0;
  if (focused) (byId(focused.id) ?? panel).focus();
}
