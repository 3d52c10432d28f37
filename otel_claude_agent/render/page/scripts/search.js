// The search box: which steps have some words.

const LABEL_KEY = "where.";

/** A test of a step. `#7` is step 7. The whole value of a label finds that value alone, and not longer ones. */
function finder(words) {
  const wanted = words.trim().toLowerCase();
  const isNumber = (number) => (step) => step.number === Number(number);
  if (/^#\d+$/.test(wanted)) return isNumber(wanted.slice(1));
  const labelled = setsWith(([key, value]) => key.startsWith(LABEL_KEY) && value.toLowerCase() === wanted);
  if (labelled.includes(true)) return (step) => labelled[step.facetSet];
  if (!/^\d+$/.test(wanted)) return finderOfText(wanted);
  // Most ids and texts have any given digit, so a number has to be all of a name.
  const isNamed = (step) => step.conversation === wanted || step.name === wanted;
  if (steps.some(isNamed)) return isNamed;
  return numbered[wanted] ? isNumber(wanted) : finderOfText(wanted);
}

/** In a step's names, labels, agent, ids and error, and in the content that it brought. */
function finderOfText(wanted) {
  const known = new Map();
  const has = (text) => {
    if (!text) return false;
    if (!known.has(text)) known.set(text, text.toLowerCase().includes(wanted));
    return known.get(text);
  };
  const inFacets = setsWith(([key, value]) => key !== "part" && key !== "model" && has(value));
  const inContent = ({ detail }) =>
    has(texts[detail.errorText]) || ownPieces(detail).some((piece) => has(texts[run.pieces[piece][1]]));
  return (step) =>
    inFacets[step.facetSet] ||
    has(step.name) ||
    has(step.error) ||
    has(step.miss) ||
    has(step.conversation) ||
    step.trace.id.includes(wanted) ||
    step.call?.requestId?.toLowerCase().includes(wanted) ||
    (run.hasContent && inContent(step));
}

/** For each of the run's sets of facets, whether it has one that passes a test. */
function setsWith(test) {
  const passes = run.facets.map(test);
  return run.facetSets.map((set) => set.some((facet) => passes[facet]));
}
