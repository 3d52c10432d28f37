// The table of a prompt's blocks. analysis/prompt_rows.py has said how each was billedAs, and what is new.

const LONGEST_PLAIN_RUN = 4;
const LARGE_SHARE = 0.1;

/** Spells out a call's stretches as one row for each block. */
function blocksOf({ stretches, scale = 1 }) {
  return stretches.flatMap((row) => {
    const { before, last, breakpoint, billedAs, status } = new PromptStretch(row);
    return chain(run.prefixes, last, before).map(([, block, place]) => {
      const [name, colour, size] = run.blocks[block];
      const words = { place: texts[place], name: texts[name], colour: texts[colour] };
      return { ...words, tokens: size * scale, billedAs, status, breakpoint };
    });
  });
}

/** Long runs of blocks that are alike become one row. `pointed` is the place of a block to point out. */
function blockTable(step, blocks, pointed) {
  const row = ({ place, name, colour, tokens, billedAs, status, breakpoint }) =>
    html(
      "tr",
      { class: place === pointed ? "pointed" : undefined },
      html(
        "td",
        {},
        place.split(/(?=\.)/).map((piece) => [piece, html("wbr")]),
      ),
      html(
        "td",
        {},
        colour && swatch(colour),
        name,
        breakpoint && [" ", tag("written", `breakpoint ${breakpoint}`)],
      ),
      html("td", {}, whole(tokens)),
      html("td", {}, swatch(billedAs), billedAs),
      html("td", {}, step.detail.before && status !== "same" && tag(status, status)),
    );
  const wide = (button) => html("tr", {}, html("td", { colspan: 5 }, button));
  const runs = [];
  for (const block of blocks) {
    const isLarge = block.tokens > LARGE_SHARE * step.call.tokensIn;
    const standsOut = block.breakpoint || block.place === pointed || isLarge;
    const section = block.place.split("[")[0];
    const likeness = standsOut ? block.place : [section, block.billedAs, block.status].join();
    if (runs.at(-1)?.likeness !== likeness) runs.push({ likeness, alike: [] });
    runs.at(-1).alike.push(block);
  }
  const folded = (alike) => {
    const tokens = alike.reduce((sum, block) => sum + block.tokens, 0);
    const wrap = (name) => row({ ...alike[0], place: `${alike[0].place} …`, name, colour: "", tokens });
    return more(counted(alike.length, "block"), () => inBatches(alike, row, wide), wrap);
  };
  const lines = runs.flatMap(({ alike }) => (alike.length > LONGEST_PLAIN_RUN ? [alike] : alike));
  const head = html(
    "tr",
    {},
    ["Place", "Block", "Tokens", "Billed", ""].map((name) => html("th", {}, name)),
  );
  const body = inBatches(lines, (line) => (Array.isArray(line) ? folded(line) : row(line)), wide);
  return html(
    "div",
    { class: "scrolls" },
    html("table", { class: "blocks" }, html("thead", {}, head), html("tbody", {}, body)),
  );
}
