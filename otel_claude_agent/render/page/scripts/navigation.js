// What is shown follows the address after the #, so that links and the Back button work.

const FILTERS = ["find", "only", "order", "conversation"];
const filters = {};
const detail = byId("detail");
const coversTheList = () => !byId("browser").offsetParent;
const tree = new Tree(openStep, moveTo);
const stepsChart = new Chart(byId("steps-chart"), openStep);
new Chart(byId("overview-chart"), (step) => (location.hash = linkTo(step))).show(calls);

function address() {
  const chosen = new URLSearchParams(Object.entries(filters).filter(([, value]) => value)).toString();
  return (detail.hidden ? "#steps" : linkTo(tree.current)) + (chosen && `&${chosen}`);
}

// Browsers limit how often the address may change, and a held key would pass that.
let addressTimer;
function updateAddress() {
  clearTimeout(addressTimer);
  addressTimer = setTimeout(() => history.replaceState(null, "", address()), 200);
}

function setFilters(changes) {
  if (Object.entries(changes).every(([name, value]) => filters[name] === value)) return;
  const { conversation } = Object.assign(filters, changes);
  for (const name of ["find", "only", "order"])
    if (byId(name).value !== filters[name]) byId(name).value = filters[name];
  byId("clear").hidden = !Object.values(filters).some(Boolean);
  byId("clear").textContent = `✕ ${conversation || "Clear"}`;
  tree.filter(filters);
  const shown = tree.matches.length;
  byId("count").textContent =
    `${shown < steps.length ? `${whole(shown)} of ` : ""}${counted(steps.length, "step")}`;
  if ("conversation" in changes)
    stepsChart.show(calls.filter((call) => !conversation || texts[call.conversation] === conversation));
}

function show(step, pointed) {
  if (!detail.hidden)
    showDetail(step, pointed, { previous: () => tree.move(-1), next: () => tree.move(1), close: closeStep });
  if (!tree.kept.has(step)) setFilters({ find: "", only: "", order: "" });
  if (!tree.kept.has(step)) setFilters({ conversation: "" });
  tree.choose(step);
  stepsChart.mark(step);
}

function moveTo(step) {
  show(step);
  updateAddress();
}

function openStep(step) {
  const wasClosed = detail.hidden;
  detail.hidden = false;
  show(step);
  clearTimeout(addressTimer);
  history[wasClosed ? "pushState" : "replaceState"](null, "", address());
  if (coversTheList()) detail.focus();
}

function closeStep() {
  detail.hidden = true;
  byId("tree").focus();
  tree.choose(tree.current);
  updateAddress();
}

function openNext(mark) {
  const marked = steps.filter((step) => step[mark]);
  const step = marked.find((each) => each.index > (tree.current?.index ?? -1)) ?? marked[0];
  if (step && byId("inspector").hidden) location.hash = linkTo(step);
  else if (step) openStep(step);
}

function followAddress() {
  clearTimeout(addressTimer);
  const asked = new URLSearchParams(location.hash.slice(1));
  const isOverview = !asked.size;
  byId("overview").hidden = !isOverview;
  byId("inspector").hidden = isOverview;
  byId(isOverview ? "to-overview" : "to-steps").setAttribute("aria-current", "page");
  byId(isOverview ? "to-steps" : "to-overview").removeAttribute("aria-current");
  if (isOverview) return byId("overview").focus({ preventScroll: true });
  const step = numbered.get(Number(asked.get("step"))) ?? steps[Number(asked.get("span") ?? NaN)];
  detail.hidden = !step;
  setFilters(Object.fromEntries(FILTERS.map((name) => [name, asked.get(name) ?? ""])));
  if (step) show(step, asked.get("block"));
  (coversTheList() ? detail : byId("tree")).focus();
}

function focusSearch() {
  if (byId("inspector").hidden) {
    history.pushState(null, "", "#steps");
    followAddress();
  }
  if (coversTheList()) closeStep();
  byId("find").select();
}

const KEYS = {
  "/": focusSearch,
  j: () => byId("inspector").hidden || tree.move(1),
  k: () => byId("inspector").hidden || tree.move(-1),
  m: () => openNext("miss"),
  f: () => openNext("error"),
  o: () => (location.hash = ""),
  s: () => (location.hash = "steps"),
  Escape: () => byId("inspector").hidden || closeStep(),
};

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target === byId("find") && ["Enter", "ArrowDown"].includes(event.key)) {
    byId("tree").focus();
    if (tree.matches.length) (event.key === "Enter" ? openStep : moveTo)(tree.matches[0]);
  } else if (KEYS[event.key] && !event.target.matches("input, select")) KEYS[event.key]();
  else return;
  event.preventDefault();
});

function changeFilters(changes) {
  setFilters(changes);
  if (tree.rows.includes(tree.current)) tree.choose(tree.current);
  updateAddress();
}

for (const name of ["find", "only", "order"])
  byId(name).addEventListener("input", () => changeFilters({ [name]: byId(name).value }));
byId("clear").addEventListener("click", () => {
  changeFilters(Object.fromEntries(FILTERS.map((name) => [name, ""])));
  byId("tree").focus();
});
byId("fold").addEventListener("click", () => tree.toggleAll());
byId("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme
    ? dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
});
addEventListener("hashchange", followAddress);
followAddress();
