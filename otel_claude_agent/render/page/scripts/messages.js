// Captured content: a request's messages, and how they differ from those of the request before.

const LATEST_PIECES = 4;
const PIECES_AT_FIRST = 8;

/** What a step brought: its reply, arguments or result, and the last message that it was sent. */
function ownPieces({ request, pieces = [] }) {
  const last = run.histories[request?.history];
  return [...pieces, ...(request?.preamble ?? []), ...(last ? run.messages[last[1]] : [])];
}

/** Each piece of a request, in the order in which the model reads it. */
function requestOf({ request: { preamble, history, skipped, onlyNew } }) {
  const messages = chain(run.histories, history).flatMap(([, message], position) =>
    run.messages[message].map((piece) => ({
      piece,
      number: skipped + position,
      place: onlyNew ? "" : `messages[${skipped + position}]`,
    })),
  );
  return [...preamble.map((piece) => ({ piece })), ...messages];
}

const labelOf = ({ piece }) => texts[run.pieces[piece][0]];
const textOf = ({ piece }) => texts[run.pieces[piece][1]];

function pieceBox(entry, status = "", body = shortened(textOf(entry))) {
  const place = html("span", { class: "place" }, entry.place);
  const heading = html("p", {}, labelOf(entry), status && tag(status, status), place);
  return html("div", { class: `piece ${status}` }, heading, html("pre", {}, body));
}

function messageList(detail) {
  const entries = requestOf(detail);
  const plain = (entry) => pieceBox(entry);
  const start = detail.request.preamble.length + 1;
  const between = entries.slice(start, -LATEST_PIECES);
  if (between.length < 2) return entries.map(plain);
  return [
    ...entries.slice(0, start).map(plain),
    more(`Show the ${whole(between.length)} in between`, () => inBatches(between, plain)),
    ...entries.slice(-LATEST_PIECES).map(plain),
  ];
}

function changedWords(before, after) {
  const words = (text) => text.match(/[\p{L}\p{N}]{1,40}|\s+|./gsu) ?? [];
  return difference(words(before), words(after)).flatMap(({ kind, items }) => {
    const text = items.join("");
    return kind === "same"
      ? shortened(text, 80, 80)
      : html(kind === "added" ? "ins" : "del", {}, shortened(text));
  });
}

function changedPiece(old, entry) {
  if (labelOf(entry) !== "tools") return changedWords(textOf(old), textOf(entry));
  // A new order is easier to see in two whole lists.
  return [html("del", {}, shortened(textOf(old))), "\n", html("ins", {}, shortened(textOf(entry)))];
}

function changedMessages(before, detail) {
  // Messages that this span lacks were not removed, so they are left out of the other request too.
  const { skipped, onlyNew } = detail.request;
  const comparable = requestOf(before).filter(
    ({ number }) => number === undefined || (!onlyNew && number >= skipped),
  );
  const runs = difference(comparable, requestOf(detail), (entry) => entry.piece);
  const changes = [];
  runs.forEach(({ kind, items }, position) => {
    const removed =
      runs[position - 1]?.kind === "removed" && kind === "added" ? runs[position - 1].items : [];
    for (const entry of kind === "same" ? [] : items) {
      const isOldForm = (old) =>
        !old.isReplaced && old.place === entry.place && labelOf(old) === labelOf(entry);
      const old = removed.find(isOldForm);
      if (old) old.isReplaced = true;
      changes.push({ entry, old, status: old ? "changed" : kind });
    }
  });
  const box = ({ entry, old, status }) => pieceBox(entry, status, old && changedPiece(old, entry));
  const shown = changes.filter(({ entry }) => !entry.isReplaced);
  return shown.length
    ? inBatches(shown, box, undefined, PIECES_AT_FIRST)
    : [html("p", { class: "quiet" }, "The text is the same.")];
}
