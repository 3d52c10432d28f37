// The run's data. What repeats is stored once in a table, and steps hold its index: see stores.py.

const run = JSON.parse(byId("data").textContent);
const { steps, texts } = run;
const numbered = new Map();

{
  const path = [];
  steps.forEach((step, index) => {
    while (path.length && path.at(-1).level >= step.level) path.pop();
    step.index = index;
    step.parent = path.at(-1);
    if (step.parent) step.parent.hasChildren = true;
    if (step.number) numbered.set(step.number, step);
    path.push(step);
  });
}

/** The model calls: each conversation's together, in the order of time. */
const calls = run.calls.map((index) => steps[index]);

/** The rows of a chain, first to last. Each row begins with the index of the one before it. */
function chain(table, last) {
  const rows = [];
  for (let index = last; index >= 0; index = table[index][0]) rows.push(table[index]);
  return rows.reverse();
}

const titleOf = (step) => (step.number ? `Step ${step.number} · ${step.name}` : step.name);
const linkTo = (step) => (step.number ? `#step=${step.number}` : `#span=${step.index}`);
