// Round values for the marks of an axis.

const TIME_STEPS = [
  ...[1, 2, 5, 10, 15, 30].map((seconds) => seconds * SECOND),
  ...[1, 2, 5, 10, 15, 30].map((minutes) => minutes * MINUTE),
  ...[1, 2, 3, 6, 12].map((hours) => hours * HOUR),
];

/** The smallest of 1, 2 and 5 times a power of ten that is at least this. */
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].find((factor) => factor * power >= least) * power;
}

/** The same for milliseconds, in the steps of a clock. */
function roundTimeStep(leastMs) {
  if (leastMs < SECOND) return roundStep(leastMs);
  return TIME_STEPS.find((step) => step >= leastMs) ?? roundStep(Math.max(leastMs / DAY, 1)) * DAY;
}

function multiplesWithin(from, to, step) {
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, i) => (first + i) * step);
}

/** A time with as many digits as tell it from the marks beside it. */
function tickTime(ms, stepMs) {
  const plain = (number) => String(Number(number.toFixed(6)));
  if (!ms) return "0";
  if (ms < SECOND) return `${plain(ms)}ms`;
  const parts = [
    [Math.floor(ms / HOUR), "h"],
    [Math.floor((ms % HOUR) / MINUTE), "m"],
    [stepMs < MINUTE ? (ms % MINUTE) / SECOND : 0, "s"],
  ];
  return parts.flatMap(([amount, unit]) => (amount ? plain(amount) + unit : [])).join("");
}
