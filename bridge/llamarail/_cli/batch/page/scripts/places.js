// Finds values in the source. Python counts in code points, and from here on all is in UTF-16.

// What a quote may not split: a word in a script with spaces, or a number.
const WHOLE =
  /(?:(?![\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}])[\p{L}\p{M}])+|\p{Nd}+(?:[.,/]\p{Nd}+)*/gu;

/** Moves all of a row's offsets from code points to UTF-16, once. */
function prepare(row) {
  if (row.isPrepared) return;
  row.isPrepared = true;
  row.sources.forEach((source, number) => {
    const wide = [...source.text.matchAll(/[\u{10000}-\u{10FFFF}]/gu)].map(
      (it, before) => it.index - before,
    );
    const moved = (offset) => offset + countBelow(wide, offset);
    const move = (pair, at) => pair.splice(at, 2, moved(pair[at]), moved(pair[at + 1]));
    source.pages = source.pages.map(moved);
    for (const mention of Object.values(source.mentions).flat()) move(mention, 0);
    for (const leaf of leaves(row.answer ?? {})) if (leaf.span?.[0] === number) move(leaf.span, 1);
  });
}

function countBelow(sorted, value) {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** A span without the white space round it, and widened to whole words. */
function snapped(text, start, end) {
  while (start < end && /\s/.test(text[start])) start++;
  while (start < end && /\s/.test(text[end - 1])) end--;
  const from = Math.max(start - 100, 0);
  for (const word of start < end ? text.slice(from, end + 100).matchAll(WHOLE) : []) {
    const [a, b] = [from + word.index, from + word.index + word[0].length];
    if (a < start && start < b) start = a;
    if (a < end && end < b) end = b;
  }
  return [start, end];
}

/** A leaf for each value in the source that a field of dates, times or numbers could take. */
function mentionsFor(field) {
  const spelled = (form) => (field.type === "number" ? form : JSON.stringify(form));
  return row.sources.flatMap((source, number) =>
    (source.quotable || !field.quoted ? source.mentions[field.kind] : []).flatMap(
      ([start, end, readings]) =>
        readings.flatMap((forms) => {
          const fitting = forms.map((it) => ({ json: spelled(it), span: [number, start, end] }));
          return fitting.filter((it) => !problemWith(field, it)).slice(0, 1);
        }),
    ),
  );
}

/** A leaf for each place at which the source has a typed value, however its lines are wrapped. */
function placesOf(field, typed) {
  if (field.kind) {
    const isSame = (value) => value === typed || (field.type === "number" && +value === +typed);
    const copies = ([number, start, end]) => row.sources[number].text.slice(start, end) === typed;
    const mentions = mentionsFor(field);
    const same = mentions.filter((it) => isSame(plain(it.json)));
    return same.length ? same : mentions.filter((it) => copies(it.span));
  }
  const words = typed
    .trim()
    .split(/\s+/)
    .map((it) => it.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  const find = (flags) =>
    row.sources.flatMap(({ text, quotable }, number) =>
      [...(quotable ? text.matchAll(new RegExp(words.join("\\s+"), flags)) : [])]
        .map((it) => ({
          json: JSON.stringify(it[0]),
          span: [number, it.index, it.index + it[0].length],
        }))
        .filter(
          ({ span: [, start, end] }) => String(snapped(text, start, end)) === String([start, end]),
        ),
    );
  const exact = words[0] ? find("g") : [];
  return exact.length || !words[0] ? exact : find("gi");
}

function typedLeaf(field, typed) {
  if (!typed.trim()) {
    const mayBeBlank = field.type === "text" && !(field.nullable || field.optional || field.quoted);
    return mayBeBlank ? { json: '""' } : emptied(field);
  }
  const isRaw = field.type === "json" || (field.type === "number" && NUMBER.test(typed.trim()));
  const leaf = { json: isRaw ? typed.trim().replace(/[\r\n]+/g, " ") : JSON.stringify(typed) };
  return (field.quoted && placesOf(field, typed.trim())[0]) || leaf;
}
