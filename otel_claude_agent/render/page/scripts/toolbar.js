// The controls of the filter: its chips, the search box and the menus.

const MOST_VALUES_OFFERED = 40;
const KEYS_NOT_OFFERED = ["part", "failure"];

function drawChips(filter) {
  const chip = ([key, value]) => {
    const name = conditionName(key, value);
    const onclick = () => changeFilter({ [key]: "" });
    return html("button", { class: "chip", title: `Remove ${name}`, onclick }, html("span", {}, name), "✕");
  };
  const clear = html("button", { id: "clear", class: "more", onclick: () => go({ filter: new Map() }) }, "Clear");
  byId("filter").hidden = !filter.size;
  refill(byId("filter"), quiet("Filter"), [...filter].map(chip), clear);
}

/** Offers the values that would narrow these steps further, the commonest first. */
function offerFacets(matches) {
  const stepsInSet = new Uint32Array(run.facetSets.length);
  for (const step of matches) stepsInSet[step.facetSet]++;
  const counts = new Uint32Array(run.facets.length);
  stepsInSet.forEach((count, set) => count && run.facetSets[set].forEach((facet) => (counts[facet] += count)));
  const narrows = (facet) => counts[facet] && !state.filter.has(run.facets[facet][0]);
  const byKey = Map.groupBy([...counts.keys()].filter(narrows), (facet) => run.facets[facet][0]);
  const option = (facet) => html("option", { value: facet }, run.facets[facet][1].slice(0, 60));
  const groups = [...byKey]
    .filter(([key, facets]) => !KEYS_NOT_OFFERED.includes(key) && (facets.length > 1 || key === "error"))
    .map(([key, facets]) => {
      const commonest = largestFirst(facets, (facet) => counts[facet]).slice(0, MOST_VALUES_OFFERED);
      return html("optgroup", { label: keyName(key) }, commonest.map(option));
    });
  byId("narrow").hidden = !groups.length;
  refill(byId("narrow"), html("option", { value: "" }, "Add a filter"), groups);
}

function drawToolbar({ filter, order }, matches) {
  const values = { find: filter.get("find") ?? "", only: filter.get("only") ?? "", order };
  for (const [id, value] of Object.entries(values)) if (byId(id).value !== value) byId(id).value = value;
  const share = filter.size ? `${whole(matches.length)} of ` : "";
  byId("count").textContent = `${share}${counted(steps.length, "step")}`;
  byId("browser").dataset.order = order;
  offerFacets(matches);
}

function listenToToolbar() {
  const on = (id, event, action) => byId(id).addEventListener(event, () => action(byId(id).value));
  // Back undoes a whole search, and not each of its letters.
  on("find", "input", (find) => changeFilter({ find }, { amends: Boolean(find) && state.filter.has("find") }));
  on("only", "input", (only) => changeFilter({ only }));
  on("narrow", "input", (facet) => facet && changeFilter(Object.fromEntries([run.facets[facet]])));
  on("order", "input", (order) => go({ order }));
  on("fold", "click", () => list.toggleAll());
  on("zoom-in", "click", () => list.waterfall.zoom(ZOOM_FACTOR));
  on("zoom-out", "click", () => list.waterfall.zoom(1 / ZOOM_FACTOR));
  on("zoom-fit", "click", () => list.waterfall.fit());
  on("zoom-whole", "click", () => list.waterfall.showWhole());
}
