// A prompt's blocks. They are worked out for one call at a time, since all calls' lists grow with the square.

const SECTIONS = ["tools", "system", "messages"];
const LONGEST_PLAIN_RUN = 4;
const LARGE_SHARE = 0.1;

/** The same rows as `Bill.blocks_of` gives the terminal. */
function blocksOf(step) {
  const { ends, scale, read, cached, markers } = step.prompt;
  const before = steps[step.before]?.prompt;
  let tokensSoFar = 0;
  return SECTIONS.flatMap((section, number) => {
    const placeOf = ([, , message, index]) =>
      `${section}[${message}]${section === "messages" ? `.content[${index}]` : ""}`;
    const old = new Map(
      chain(run.prefixes, before?.ends[number]).map((row) => [placeOf(row), run.blocks[row[1]][0]]),
    );
    const oldBlocks = new Set(old.values());
    return chain(run.prefixes, ends[number]).map((row) => {
      const [identity, name, colour, size] = run.blocks[row[1]];
      const [place, tokens] = [placeOf(row), size * scale];
      const middle = tokensSoFar + tokens / 2;
      tokensSoFar += tokens;
      const billed = middle < read ? "read" : middle < cached ? "written" : "fresh";
      const status =
        old.get(place) === identity
          ? "same"
          : oldBlocks.has(identity)
            ? "moved"
            : old.has(place)
              ? "changed"
              : "new";
      return {
        section,
        place,
        name: texts[name],
        colour: texts[colour],
        tokens,
        billed,
        status,
        marker: markers[place],
      };
    });
  });
}

/** Long runs of blocks that are alike become one row. `pointed` is the place of a block to point out. */
function blockTable(step, blocks, pointed) {
  const row = ({ place, name, colour, tokens, billed, status, marker }) =>
    html(
      "tr",
      { class: place === pointed ? "pointed" : undefined },
      html(
        "td",
        {},
        place.split(/(?=\.)/).map((piece) => [piece, html("wbr")]),
      ),
      html("td", {}, colour && swatch(colour), name, marker && [" ", tag("written", `breakpoint ${marker}`)]),
      html("td", {}, whole(tokens)),
      html("td", {}, swatch(billed), billed),
      html("td", {}, step.before !== undefined && status !== "same" && tag(status, status)),
    );
  const wide = (button) => html("tr", {}, html("td", { colspan: 5 }, button));
  const runs = [];
  for (const block of blocks) {
    const standsOut = block.marker || block.place === pointed || block.tokens > LARGE_SHARE * step.tokensIn;
    const likeness = standsOut ? block.place : [block.section, block.billed, block.status].join();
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
