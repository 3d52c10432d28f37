// The one filter, which the totals, the charts and the list follow. It is a Map of the address's parameters.

const KINDS_OF_STEP = {
  miss: (step) => step.miss,
  error: (step) => step.error,
  retry: (step) => step.call?.retries,
};

/** A time in the address, as milliseconds from the start of the run, and back. */
const msOf = (text) => Date.parse(text) - run.startMs;
const addressTime = (ms) => new Date(Math.round(run.startMs + ms)).toISOString().replace(".000", "");

function testOf(key, value) {
  switch (key) {
    case "find":
      return finder(value);
    case "only":
      return Object.hasOwn(KINDS_OF_STEP, value) ? KINDS_OF_STEP[value] : (step) => step.kind === value;
    case "conversation":
      return (step) => step.conversation === value;
    case "trace":
      return (step) => step.trace.id === value;
    case "since":
    case "until": {
      // Times are rounded to a microsecond, which must not move a step across the limit.
      const limit = msOf(value) - 0.001;
      return key === "since" ? (step) => step.startMs >= limit : (step) => step.startMs < limit;
    }
  }
  const hasFacet = setsWith((facet) => facet[0] === key && facet[1] === value);
  return (step) => hasFacet[step.facetSet];
}

/** The steps that pass each condition of a filter. */
function stepsPassing(filter) {
  let passing = steps;
  for (const [key, value] of filter) passing = passing.filter(testOf(key, value));
  return passing;
}

/** What a key is called on the page. */
const keyName = (key) => (key.startsWith(LABEL_KEY) ? key.slice(LABEL_KEY.length) : key);

function conditionName(key, value) {
  const isTime = (key === "since" || key === "until") && Number.isFinite(msOf(value));
  return isTime ? `${key} ${clockTime(msOf(value))}` : `${keyName(key)} = ${value}`;
}
