// Changes, undoes, keeps and saves the work.

const storageKey = (row) => `llamarail:${page.key}:${row.key}`;
const valueOf = (row) => row.reviewed ?? row.answer ?? begun(page.form);
const isDone = (row) => Boolean(row.reviewed) && row.isValid;
const steps = []; // What can be undone.
let mayLoseWork = false;

function setReviewed(row, value) {
  row.reviewed = value;
  row.isValid = Boolean(value) && isValid(page.form, value);
}

function restore() {
  try {
    for (const row of rows) setReviewed(row, JSON.parse(localStorage.getItem(storageKey(row))));
  } catch {
    notify("This browser keeps no work between visits, so save often.", "doubt");
  }
}

function keep(value) {
  setReviewed(row, value);
  try {
    if (value) localStorage.setItem(storageKey(row), JSON.stringify(value));
    else localStorage.removeItem(storageKey(row));
  } catch {
    mayLoseWork = true;
    notify("The browser could not keep this change. Save before you leave.", "bad");
  }
  drawProgress();
  drawList();
}

/** Applies a change to the open row's value. Keystrokes in one field are one step to undo. */
function edit(change, typingIn = null) {
  if (!row.saved) return;
  const last = steps.at(-1);
  if (!typingIn || last?.row !== row || last.typingIn !== typingIn) remember(typingIn);
  change();
  prune(page.form, slots[0].node);
  keep(slots[0].node);
}

function remember(typingIn = null) {
  steps.push({ row, typingIn, before: structuredClone(row.reviewed) });
}

function undo() {
  const last = steps.pop();
  if (!last) return;
  if (last.row !== row) open(last.row);
  keep(last.before);
  drawRow();
}

function reset() {
  remember();
  keep(null);
  drawRow();
}

function accept() {
  if (row.saved && !isValid(page.form, slots[0].node)) {
    notify("Mend the fields in red first.", "bad");
    return activate(
      slots.find((it) => problemWith(it.field, it.node)),
      { focus: true },
    );
  }
  if (!row.reviewed) edit(() => {});
  const at = shown.indexOf(row);
  const next = [...shown.slice(at + 1), ...shown.slice(0, at + 1)].find(
    (it) => it.saved && !isDone(it),
  );
  if (next) return open(next);
  notify("Every row here is reviewed. Save them.", "good");
}

function save() {
  const done = rows.filter(isDone).sort((a, b) => a.number - b.number);
  if (!done.length) return notify("Accept or correct a row first.", "doubt");
  const lines = done.map((row) => {
    const members = row.saved.map(([key, it]) => {
      if (typeof it === "string") return [key, it];
      return [key, JSON.stringify(it === null ? row.pictures : row.sources[it].text)];
    });
    members.push([page.labelKey, toJson(row.reviewed)]);
    return `{${members.map(([key, json]) => `${JSON.stringify(key)}: ${json}`).join(", ")}}\n`;
  });
  const download = `${page.name.replace(/\.\w+$/, "")}-labels.jsonl`;
  element("a", {
    download,
    href: URL.createObjectURL(new Blob(lines, { type: "application/x-ndjson" })),
  }).click();
  const unfinished = rows.filter((it) => it.reviewed && !it.isValid).length;
  mayLoseWork = false;
  if (unfinished)
    notify(`Saved ${done.length}. Left out ${unfinished} marked “unfinished”.`, "doubt");
  else notify(`Saved ${done.length}. Next: llamarail learn ${download} ${page.flags} …`, "good");
}
