// How figures are written. It is as in core/wording.py, so that the page agrees with the terminal.

const NOTHING = "–";
const [SECOND, MINUTE, HOUR, DAY] = [1000, 60_000, 3_600_000, 86_400_000];

const whole = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 }).format;
const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumFractionDigits: 1 }).format;
const counted = (count, noun, plural = `${noun}s`) => `${whole(count)} ${count === 1 ? noun : plural}`;
const joined = (parts) => parts.filter(Boolean).join(" · ");
const atLeast = (figure, isIncomplete) => (isIncomplete ? `${figure}+` : figure);
const twoDigits = (number) => String(number).padStart(2, "0");

/** With so many decimals. A number that is exactly halfway goes to the even digit, as in Python. */
function fixed(number, decimals) {
  const isHalfway = (number * 2 ** (decimals + 1)) % 2 === 1;
  const scale = 10 ** decimals;
  const rounded = isHalfway ? (2 * Math.round((number * scale) / 2)) / scale : number;
  return rounded.toFixed(decimals).replace(/^\d{4,}/, whole);
}

function dollars(amount) {
  if (amount < 0) return `-${dollars(-amount)}`;
  if (amount > 0 && amount < 0.00005) return "<$0.0001";
  return `$${fixed(amount, amount < 10 ? 4 : 2)}`;
}

function duration(ms) {
  if (ms < 999.5) return `${fixed(ms, ms > 0 && ms < 1 ? 1 : 0)}ms`;
  if (ms < 59_950) return `${fixed(ms / SECOND, 1)}s`;
  const seconds = Number(fixed(ms / SECOND, 0).replaceAll(",", ""));
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes}m${twoDigits(seconds % 60)}s`;
  return `${whole(Math.floor(minutes / 60))}h${twoDigits(minutes % 60)}m`;
}

/** Only none is 0%, and only all is 100%. */
function percent(share) {
  if (share > 0 && share <= 0.005) return "<1%";
  return share >= 0.995 && share < 1 ? ">99%" : `${fixed(share * 100, 0)}%`;
}

/** The cost in some totals, with a plus sign if it leaves something out. Empty if they have no call. */
function totalCost({ costUsd, unpricedCalls, partialCalls, tokensIn, gaps }) {
  const isPartial = partialCalls || gaps?.length;
  if (costUsd === null) return unpricedCalls ? "unpriced" : isPartial ? "?" : "";
  return costUsd || tokensIn ? atLeast(dollars(costUsd), unpricedCalls || isPartial) : "";
}

/** Escapes the characters that would turn the text after them around. */
const withoutOverrides = (text) =>
  text.replace(/[\u202a-\u202e\u2066-\u2069]/g, (each) => `\\u${each.charCodeAt(0).toString(16)}`);
