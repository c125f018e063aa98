"use strict";

// A value is a tree of nodes: {members: [[key, node]]}, {items: [node]}, or a leaf {json, span,
// confidence}. A leaf keeps its JSON text, so no number is rounded. An empty node is an absent key.
// A span is [source, start, end]. Python counts in code points, and from here on all is in UTF-16.
// Text enters the page only through text nodes, so it is never markup.

const $ = (id) => document.getElementById(id);
const [page, ...rows] = $("data")
  .textContent.split("\n")
  .filter(Boolean)
  .map((it) => JSON.parse(it));
const ROW_HEIGHT = 54;
const HUES = [45, 205, 145, 330, 270, 18];
const MOST_BUTTONS = 12;
const DOUBTFUL = 0.6;
const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$/;
// What a quote may not split: a word in a script with spaces, or a number.
const WHOLE =
  /(?:(?![\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}])[\p{L}\p{M}])+|\p{Nd}+(?:[.,/]\p{Nd}+)*/gu;

let shown = []; // The rows that pass the filter.
let row; // The one that is open.
let slots = []; // Its fields as they are drawn: {path, field, node, hue, element}.
let activePath = null;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((it) => it || it === 0));
  return made;
}

function notify(text, tone = "") {
  Object.assign($("notice"), { textContent: text, className: tone });
}

// Values

const children = (node) => node.items ?? node.members?.map(([, it]) => it) ?? [];
const leaves = (node) => (node.json === undefined ? children(node).flatMap(leaves) : [node]);
const isAbsent = (node) => !(node.items || node.members || node.json !== undefined);
const isEmpty = (node) => isAbsent(node) || node.json === "null";
const plain = (json) => (json.startsWith('"') ? JSON.parse(json) : json);

function toJson(node) {
  if (node.items) return `[${node.items.map(toJson).join(", ")}]`;
  if (!node.members) return node.json;
  const present = node.members.filter(([, it]) => !isAbsent(it));
  return `{${present.map(([key, it]) => `${JSON.stringify(key)}: ${toJson(it)}`).join(", ")}}`;
}

function replaceNode(node, content) {
  for (const key of Object.keys(node)) delete node[key];
  Object.assign(node, content);
}

const emptied = (field) => (field.nullable ? { json: "null" } : {});

function begun(field) {
  if (field.type === "list") return { items: [] };
  if (field.type !== "object") return emptied(field);
  const start = (it) => (it.nullable || it.optional ? emptied(it) : begun(it));
  return { members: field.members.map(([key, it]) => [key, start(it)]) };
}

function memberOf(node, key) {
  if (!node.members.some(([name]) => name === key)) node.members.push([key, {}]);
  return node.members.find(([name]) => name === key)[1];
}

// Checking a value against its field

function accepts(format, text) {
  let state = 0;
  for (const character of text) {
    const point = character.codePointAt(0);
    const symbol = format.classes.findIndex((it) => it.some(([a, b]) => a <= point && point <= b));
    if ((state = format.rows[state][symbol]) === undefined) return false;
  }
  return format.finals.includes(state);
}

function problemWith(field, node) {
  if (isAbsent(node)) return field.optional ? "" : "This needs a value.";
  if (node.json === "null" && field.nullable) return "";
  if (node.items && field.type === "list") {
    if (field.unique && new Set(node.items.map(toJson)).size < node.items.length)
      return "Two items are the same.";
    return countProblem(field, node.items.length, "items");
  }
  if (node.json === undefined || field.type === "label") return "";
  if (field.type === "json") {
    try {
      JSON.parse(node.json);
      return "";
    } catch {
      return "This is not JSON.";
    }
  }
  const problem = (field.type === "number" ? numberProblem : textProblem)(field, plain(node.json));
  return problem || (field.quoted && !node.span ? "The text does not have this." : "");
}

function countProblem({ min, max }, count, unit) {
  if (count < min) return `It needs at least ${min} ${unit}.`;
  return max !== null && count > max ? `It takes at most ${max} ${unit}.` : "";
}

function textProblem(field, text) {
  const format = field.formats.find((it) => !accepts(it, text));
  if (!format) return countProblem(field, [...text].length, "characters");
  return field.kind === "date"
    ? "This is not an allowed date, written as 2027-08-31."
    : `This does not fit the field's ${format.name}.`;
}

function numberProblem({ integer, low, high }, text) {
  if (!NUMBER.test(text)) return "This is not a number, written as 1234.5.";
  if (integer && !/^-?\d+$/.test(text)) return "This is not a whole number.";
  if (low && (low[1] ? +text <= low[0] : +text < low[0])) return `The lower limit is ${low[0]}.`;
  return high && (high[1] ? +text >= high[0] : +text > high[0])
    ? `The upper limit is ${high[0]}.`
    : "";
}

function isValid(field, node) {
  if (problemWith(field, node)) return false;
  if (field.type === "list" && node.items) return node.items.every((it) => isValid(field.item, it));
  return (
    !(field.type === "object" && node.members) ||
    field.members.every(([key, it]) => isValid(it, memberOf(node, key)))
  );
}

// Finding values in the source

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

// Keeping the work

const storageKey = (row) => `llamarail:${page.key}:${row.key}`;
const valueOf = (row) => row.reviewed ?? row.answer ?? begun(page.form);
const isDone = (row) => Boolean(row.reviewed) && row.isValid;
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
  if (!typingIn || typingIn !== row.typingIn)
    (row.history ??= []).push(structuredClone(row.reviewed));
  row.typingIn = typingIn;
  change();
  keep(slots[0].node);
}

function undo() {
  if (!row.history?.length) return;
  row.typingIn = null;
  keep(row.history.pop());
  drawRow();
}

function reset() {
  (row.history ??= []).push(structuredClone(row.reviewed));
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
    const members = row.saved.map(([key, it]) => [
      key,
      typeof it === "number" ? JSON.stringify(row.sources[it].text) : it,
    ]);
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

// The list of rows, of which only those in view are drawn

function stateOf(row) {
  if (row.reviewed) return row.isValid ? ["✓ reviewed", "good"] : ["unfinished", "bad"];
  if (row.error !== undefined) return ["failed", "bad"];
  const chance = row.confidence === Infinity ? "" : percent(row.confidence);
  return [
    row.isFlagged ? `⚑ ${chance}` : chance,
    row.isFlagged || row.confidence < DOUBTFUL ? "doubt" : "",
  ];
}

const percent = (chance) => `${Math.round(100 * chance)}%`;

function summaryOf(row) {
  const values = leaves(valueOf(row)).filter((it) => !isEmpty(it));
  return (
    values
      .slice(0, 8)
      .map((it) =>
        it.json.startsWith('"') ? it.json.slice(1, -1).replace(/\\[nrt]/g, " ") : it.json,
      )
      .join(" · ") ||
    row.error ||
    "empty"
  );
}

function drawList() {
  const first = Math.floor($("scroller").scrollTop / ROW_HEIGHT);
  const lines = shown
    .slice(first, first + Math.ceil(innerHeight / ROW_HEIGHT) + 1)
    .map((each, at) => {
      const [textContent, className] = stateOf(each);
      const line = element(
        "div",
        { className: each === row ? "row current" : "row", onmousedown: () => open(each) },
        element("b", {}, each.id),
        element("span", { textContent, className: `confidence ${className}` }),
        element("small", {}, summaryOf(each).slice(0, 200)),
      );
      line.style.top = `${(first + at) * ROW_HEIGHT}px`;
      return line;
    });
  $("rows").style.height = `${shown.length * ROW_HEIGHT}px`;
  $("rows").replaceChildren(...lines);
}

function drawProgress() {
  const done = rows.filter(isDone).length;
  Object.assign($("bar"), { max: rows.length, value: done });
  $("count").textContent = `${done.toLocaleString()} of ${rows.length.toLocaleString()} reviewed`;
  const [textContent, className] = stateOf(row);
  Object.assign($("state"), { textContent, className });
  $("undo").disabled = !row.history?.length;
  $("reset").disabled = !row.reviewed;
}

function filterRows() {
  const [wanted, kind] = [$("search").value.toLowerCase(), $("filter").value];
  const textsOf = (row) => [
    row.id,
    toJson(valueOf(row)) ?? "",
    ...row.sources.map((it) => it.text),
  ];
  const matches = (row) => !wanted || textsOf(row).some((it) => it.toLowerCase().includes(wanted));
  shown = rows.filter(
    (row) => (kind === "all" || isDone(row) === (kind === "done")) && matches(row),
  );
  open(shown.includes(row) || !shown.length ? row : shown[0], { focus: false });
}

function open(chosen, { focus = true } = {}) {
  if (!chosen) return;
  prepare((row = chosen));
  activePath = null;
  const [scroller, top] = [$("scroller"), Math.max(shown.indexOf(row), 0) * ROW_HEIGHT];
  $("rows").style.height = `${shown.length * ROW_HEIGHT}px`;
  scroller.scrollTop = Math.min(
    top,
    Math.max(scroller.scrollTop, top + ROW_HEIGHT - scroller.clientHeight),
  );
  $("name").textContent = row.id;
  $("source").scrollTop = $("fields").scrollTop = 0;
  drawList();
  drawProgress();
  drawRow();
  const doubt = (slot) => slot.node.confidence ?? 1;
  scrollToSpan(slots.filter((it) => it.node.span).sort((a, b) => doubt(a) - doubt(b))[0]);
  if (focus) $("source").focus({ preventScroll: true });
  try {
    sessionStorage.setItem(`llamarail:${page.key}`, row.key);
  } catch {} // Only the place in the list is lost.
}

// The source

function drawSource() {
  const marked = slots.flatMap((slot) =>
    (slot.field.type === "json" ? leaves(slot.node) : [slot.node])
      .filter((it) => it.span)
      .map(({ span }) => ({ slot, span })),
  );
  const sections = row.sources.flatMap((source, number) => {
    const own = marked
      .filter(({ span }) => span[0] === number)
      .sort((a, b) => b.span[1] - a.span[1]);
    const edges = new Set([
      0,
      source.text.length,
      ...source.pages,
      ...own.flatMap(({ span }) => span.slice(1)),
    ]);
    const text = element("div", { className: "text", source: number });
    let inside = [];
    [...edges]
      .sort((a, b) => a - b)
      .forEach((start, at, sorted) => {
        while (own.at(-1)?.span[1] === start) inside.push(own.pop());
        inside = inside.filter(({ span }) => span[2] > start);
        if (source.pages.includes(start))
          text.appendChild(element("span", { className: "page" })).dataset.page =
            source.pages.indexOf(start) + 2;
        const piece = source.text.slice(start, sorted[at + 1]);
        text.append(
          inside.length
            ? markFor(
                piece,
                inside.map((it) => it.slot),
              )
            : piece,
        );
      });
    return [element("h3", {}, source.name), text];
  });
  $("source").replaceChildren(...sections);
}

function markFor(text, owners) {
  const slot = owners.find((it) => it.path === activePath) ?? owners.at(-1);
  const mark = element("mark", { owners, title: owners.map((it) => it.path).join(", ") }, text);
  mark.style.setProperty("--hue", slot.hue);
  mark.classList.toggle("active", slot.path === activePath);
  mark.onclick = () => getSelection().isCollapsed && activate(slot, { focus: true, scroll: false });
  return mark;
}

function scrollToSpan(slot) {
  const mark =
    slot && [...$("source").querySelectorAll("mark")].find((it) => it.owners.includes(slot));
  if (!mark) return;
  const [inner, outer] = [mark, $("source")].map((it) => it.getBoundingClientRect());
  if (inner.top < outer.top + 30 || inner.bottom > outer.bottom - 30)
    mark.scrollIntoView({ block: "center" });
}

function selectedSpan() {
  if (getSelection().isCollapsed) return null;
  const range = getSelection().getRangeAt(0);
  const text = [...$("source").querySelectorAll(".text")].find((it) => range.intersectsNode(it));
  if (!text) return null;
  const offsetOf = (container, offset) => {
    const before = new Range();
    before.setStart(text, 0);
    before.setEnd(container, offset); // Before the text, this leaves the range empty.
    return Math.min(before.toString().length, text.textContent.length);
  };
  const offsets = [
    offsetOf(range.startContainer, range.startOffset),
    offsetOf(range.endContainer, range.endOffset),
  ];
  const [start, end] = snapped(row.sources[text.source].text, ...offsets);
  return start < end ? [text.source, start, end] : null;
}

/** The selected text goes to the active field, or is added to the active list. */
function takeSelection() {
  const span = selectedSpan();
  if (!span || !row.saved) return;
  const slot = slots.find((it) => it.path === activePath);
  const field = slot?.field.type === "list" ? slot.field.item : slot?.field;
  if (!["text", "number"].includes(field?.type))
    return notify("To use selected text, click its field first.");
  const [number, start, end] = span;
  const overlap = ({ span: [source, a, b] }) =>
    source === number
      ? (Math.min(b, end) - Math.max(a, start)) / (Math.max(b, end) - Math.min(a, start))
      : 0;
  const copy = { json: JSON.stringify(row.sources[number].text.slice(start, end)), span };
  const leaf = field.kind
    ? mentionsFor(field)
        .filter((it) => overlap(it) > 0)
        .sort((a, b) => overlap(b) - overlap(a))[0]
    : copy;
  if (!leaf) return notify(`There is no fitting ${field.kind} in that text.`, "doubt");
  if (field.quoted && !row.sources[number].quotable)
    return notify("Quotes do not come from that text.", "doubt");
  edit(() =>
    replaceNode(
      slot.node,
      field === slot.field ? leaf : { items: [...(slot.node.items ?? []), leaf] },
    ),
  );
  getSelection().removeAllRanges();
  notify("");
  drawRow();
}

// The fields

function drawRow() {
  const [hadFocus, scrolled] = [
    $("fields").contains(document.activeElement),
    $("fields").scrollTop,
  ];
  const hues = new Map();
  slots = [];
  const draw = (field, node, path, name, remove) => {
    const hueKey = path.replace(/\/\d+/g, "");
    if (field.type !== "object" && !hues.has(hueKey))
      hues.set(hueKey, HUES[hues.size % HUES.length]);
    const slot = {
      path,
      field,
      node,
      hue: hues.get(hueKey) ?? 220,
      problem: element("div", { className: "problem" }),
    };
    slots.push(slot);
    const body =
      field.type === "list"
        ? listBody(slot, draw)
        : field.type === "object"
          ? objectBody(slot, draw)
          : [leafBody(slot, name)];
    const isItem = remove && field.type !== "object" && field.type !== "list";
    const caption =
      (path || field.type !== "object" || field.nullable) &&
      captionOf(slot, isItem ? "" : name, remove);
    slot.element = element(
      "div",
      { className: isItem ? "field item" : "field", slot_: slot },
      caption,
      ...body,
      slot.problem,
    );
    slot.element.style.setProperty("--hue", slot.hue);
    return slot.element;
  };
  const form = row.saved && draw(page.form, structuredClone(valueOf(row)), "", "value");
  const error = row.error !== undefined && element("p", { className: "bad" }, row.error);
  $("fields").replaceChildren(...[error, form].filter(Boolean));
  $("fields").scrollTop = scrolled;
  drawMarks();
  if (hadFocus) focusOn(slots.find((it) => it.path === activePath));
}

/** Redraws all that a keystroke can change, and leaves the inputs as they are. */
function drawMarks() {
  for (const slot of slots) {
    slot.element.classList.toggle("active", slot.path === activePath);
    slot.problem.textContent = problemWith(slot.field, slot.node);
  }
  drawSource();
}

function change(slot, content, path = slot.path) {
  edit(() => replaceNode(slot.node, content));
  activePath = path;
  drawRow();
}

function captionOf(slot, name, remove) {
  const { field, node } = slot;
  const pages = node.span && row.sources[node.span[0]].pages;
  const clear =
    (field.nullable || field.optional) && !isEmpty(node) && (() => change(slot, emptied(field)));
  const onclick = remove || clear;
  return element(
    "div",
    { className: "caption" },
    name && element("b", {}, name),
    pages?.length > 0 && element("small", {}, `p. ${countBelow(pages, node.span[1] + 1) + 1}`),
    node.confidence !== undefined &&
      element(
        "small",
        { className: node.confidence < DOUBTFUL ? "doubt" : "" },
        percent(node.confidence),
      ),
    onclick &&
      element(
        "button",
        { className: "quiet", onclick, ariaLabel: `${remove ? "Remove" : "Clear"} ${slot.path}` },
        "✕",
      ),
  );
}

function objectBody(slot, draw) {
  const { field, node, path } = slot;
  if (!node.members) return [addButton(slot, () => change(slot, begun(field)))];
  return field.members.map(([key, inner]) =>
    draw(inner, memberOf(node, key), `${path}/${key}`, key),
  );
}

function listBody(slot, draw) {
  const { field, node, path } = slot;
  const items = node.items ?? [];
  const add = () =>
    change(slot, { items: [...items, begun(field.item)] }, `${path}/${items.length}`);
  const remover = (item) => () => change(slot, { items: items.filter((it) => it !== item) });
  return [
    ...items.map((it, at) => draw(field.item, it, `${path}/${at}`, `${at + 1}`, remover(it))),
    addButton(slot, add),
  ];
}

const addButton = (slot, onclick) =>
  (slot.control = element(
    "button",
    { className: "quiet", onclick, ariaLabel: `Add to ${slot.path || "the value"}` },
    "+ Add",
  ));

function leafBody(slot, name) {
  const { field, node } = slot;
  const ariaLabel = slot.path || name;
  if (field.type !== "label") {
    const value = isEmpty(node) ? "" : field.type === "json" ? toJson(node) : plain(node.json);
    const placeholder = field.nullable || field.optional ? "none" : "";
    slot.control = element("textarea", {
      value,
      rows: 1,
      ariaLabel,
      placeholder,
      spellcheck: false,
      dir: "auto",
    });
    slot.control.oninput = ({ target }) => put(slot, typedLeaf(field, target.value));
    return slot.control;
  }
  if (field.labels.length > MOST_BUTTONS) {
    const options = field.labels.map(
      (json) => new Option(plain(json), json, false, json === node.json),
    );
    const onchange = ({ target }) =>
      put(slot, target.value ? { json: target.value } : emptied(field));
    return (slot.control = element(
      "select",
      { ariaLabel, onchange },
      new Option("none", ""),
      ...options,
    ));
  }
  const buttons = field.labels.map((json, at) =>
    element(
      "button",
      { ariaPressed: json === node.json, onclick: () => change(slot, { json }) },
      at < 9 && element("kbd", { ariaHidden: true }, at + 1),
      ` ${plain(json)}`,
    ),
  );
  slot.control = buttons[Math.max(field.labels.indexOf(node.json), 0)];
  return element("div", { className: "labels", role: "group", ariaLabel }, ...buttons);
}

function put(slot, leaf) {
  edit(() => replaceNode(slot.node, leaf), slot.path || "/");
  drawMarks();
  scrollToSpan(slot);
}

function focusOn(slot) {
  const inner = slot && slots.slice(slots.indexOf(slot)).find((it) => it.control);
  (inner?.control ?? $("source")).focus();
}

function activate(slot, { focus = false, scroll = true } = {}) {
  if (!slot) return;
  activePath = slot.path;
  drawMarks();
  if (scroll) scrollToSpan(slot);
  if (focus) focusOn(slot);
}

/** Moves a quoted value to its next place, or a date to its other reading. */
function movePlace(slot, step) {
  const { field, node } = slot;
  const readings = field.kind
    ? mentionsFor(field).filter((it) => String(it.span) === String(node.span))
    : [];
  const places = readings.length > 1 ? readings : placesOf(field, plain(node.json));
  const at = places.findIndex(
    (it) => String(it.span) === String(node.span) && (readings.length < 2 || it.json === node.json),
  );
  if (!places.length) return;
  put(slot, places.at((at + step) % places.length));
  slot.control.value = plain(node.json);
}

// Events

const slotAt = (target) => target.closest(".field")?.slot_;

function onKey(event) {
  const { key, target } = event;
  if (event.isComposing || event.altKey) return;
  const isTyping = target.matches("textarea, input, select");
  const slot = slots.find((it) => it.path === activePath);
  const step = { ArrowDown: 1, ArrowUp: -1 }[key];
  let action;
  if (event.ctrlKey || event.metaKey)
    action = { s: save, Enter: accept, z: !isTyping && undo }[key];
  else if (key === "Escape" || (key === "Enter" && target.id === "search"))
    action = () => $("source").focus({ preventScroll: true });
  else if (key === "Enter")
    action =
      !event.shiftKey && (!target.matches("button") || target.ariaPressed === "true") && accept;
  else if (isTyping)
    action = step && target === slot?.control && slot.node.span && (() => movePlace(slot, step));
  else if (/^[1-9]$/.test(key)) {
    const chosen = [slot, ...slots].find((it) => it?.field.type === "label");
    const json = chosen?.field.labels[key - 1];
    action = json && (() => change(chosen, { json }));
  } else {
    const move = (by) => () => open(shown[shown.indexOf(row) + by]);
    action = {
      j: move(1),
      k: move(-1),
      a: accept,
      u: undo,
      e: () => focusOn(slot ?? slots[0]),
      "/": () => $("search").focus(),
    }[key];
  }
  if (!action) return;
  event.preventDefault();
  action();
}

function start() {
  rows.forEach((row, number) => {
    row.number = number;
    row.confidence = leaves(row.answer ?? {}).reduce(
      (least, it) => Math.min(least, it.confidence ?? Infinity),
      Infinity,
    );
  });
  const urgency = (row) => (row.error !== undefined ? (row.saved ? 3 : 2) : Number(row.isFlagged));
  rows.sort(
    (a, b) => urgency(b) - urgency(a) || a.confidence - b.confidence || a.number - b.number,
  );
  restore();
  document.title = $("title").textContent = `Review ${page.name}`;
  for (const action of [save, accept, undo, reset]) $(action.name).onclick = () => action();
  $("search").oninput = $("filter").onchange = filterRows;
  $("scroller").onscroll = onresize = drawList;
  $("source").onmouseup = () => setTimeout(takeSelection, 250); // A double click may become a triple one.
  $("source").onkeyup = ({ key }) => key === "Shift" && takeSelection();
  $("fields").onmousedown = ({ target }) => activate(slotAt(target));
  $("fields").addEventListener(
    "focusin",
    ({ target }) => slotAt(target).path !== activePath && activate(slotAt(target)),
  );
  document.onkeydown = onKey;
  onbeforeunload = (event) => void (mayLoseWork && event.preventDefault());
  // Another tab may have the same page open.
  onstorage = () => (restore(), drawProgress(), drawList(), drawRow());
  shown = rows;
  let last;
  try {
    last = sessionStorage.getItem(`llamarail:${page.key}`);
  } catch {} // The list then opens at its first row that is left.
  open(rows.find((it) => it.key === last) ?? rows.find((it) => it.saved && !isDone(it)) ?? rows[0]);
}

start();
