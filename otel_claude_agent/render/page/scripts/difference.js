// The shortest edit from one list to another, by Myers' algorithm.

const MOST_EDITS = 2000;

/** Runs of { kind, items }, where kind is same, removed or added. `key` gives what items are compared by. */
function difference(before, after, key = (item) => item) {
  const [old, now] = [before.map(key), after.map(key)];
  const edits = shortestEdit(old, now) ?? coarseEdit(old, now);
  const runs = [];
  let [x, y] = [0, 0];
  for (const kind of edits) {
    if (runs.at(-1)?.kind !== kind) runs.push({ kind, items: [] });
    runs.at(-1).items.push(kind === "removed" ? before[x] : after[y]);
    if (kind !== "added") x++;
    if (kind !== "removed") y++;
  }
  return runs;
}

function shortestEdit(old, now) {
  // furthest[edits][i] is how far into `old` that many edits reach, when i of them are removals.
  const furthest = [];
  const isAddition = (row, i) => i === 0 || (i < row.length && row[i - 1] < row[i]);
  for (let edits = 0; edits <= MOST_EDITS; edits++) {
    const [last, row] = [furthest.at(-1), new Int32Array(edits + 1)];
    furthest.push(row);
    for (let i = 0; i <= edits; i++) {
      let x = !last ? 0 : isAddition(last, i) ? last[i] : last[i - 1] + 1;
      let y = x - (2 * i - edits);
      while (x < old.length && y < now.length && old[x] === now[y]) [x, y] = [x + 1, y + 1];
      row[i] = x;
      if (x < old.length || y < now.length) continue;

      const kinds = [];
      for (furthest.pop(); furthest.length;) {
        const earlier = furthest.pop();
        const added = isAddition(earlier, i);
        if (!added) i--;
        for (; x > earlier[i] + !added; x--) kinds.push("same");
        kinds.push(added ? "added" : "removed");
        x = earlier[i];
      }
      return Array(x).fill("same").concat(kinds.reverse());
    }
  }
  return null;
}

/** Everything between the common start and the common end counts as replaced. */
function coarseEdit(old, now) {
  const shortest = Math.min(old.length, now.length);
  let [start, end] = [0, 0];
  while (start < shortest && old[start] === now[start]) start++;
  while (start + end < shortest && old.at(-1 - end) === now.at(-1 - end)) end++;
  const counts = [start, old.length - start - end, now.length - start - end, end];
  return ["same", "removed", "added", "same"].flatMap((kind, i) => Array(counts[i]).fill(kind));
}
