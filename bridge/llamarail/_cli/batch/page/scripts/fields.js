// The fields of the open row.

const HUES = [45, 205, 145, 330, 270, 18];
const MOST_BUTTONS = 12;

function drawRow() {
  const hadFocus = $("fields").contains(document.activeElement);
  const scrolled = $("fields").scrollTop;
  slots = [];
  const form = row.saved && drawField(page.form, structuredClone(valueOf(row)), "", "value");
  const error = row.error !== undefined && element("p", { className: "bad" }, row.error);
  $("fields").replaceChildren(...[error, form].filter(Boolean));
  $("fields").scrollTop = scrolled;
  drawMarks();
  if (hadFocus) focusOn(activeSlot());
}

/** `remove` is set for an item of a list. */
function drawField(field, node, path, name, remove) {
  const problem = element("div", { className: "problem" });
  const slot = { path, field, node, problem, hue: hueOf(field, path) };
  slots.push(slot);
  const holder = { list: listBody, object: objectBody }[field.type];
  const body = holder ? holder(slot) : [leafBody(slot, name)];
  const isOneLine = remove && !holder;
  const hasCaption = path || field.type !== "object" || field.nullable;
  const caption = hasCaption && captionOf(slot, isOneLine ? "" : name, remove);
  const className = isOneLine ? "field item" : "field";
  slot.element = element("div", { className, shows: slot }, caption, ...body, problem);
  slot.element.style.setProperty("--hue", slot.hue);
  return slot.element;
}

const hues = new Map();

/** The items of a list share one. */
function hueOf(field, path) {
  if (field.type === "object") return 220;
  const name = path.replace(/\/\d+/g, "");
  if (!hues.has(name)) hues.set(name, HUES[hues.size % HUES.length]);
  return hues.get(name);
}

/** Redraws all that a keystroke can change, and leaves the inputs as they are. */
function drawMarks() {
  for (const slot of slots) {
    slot.element.classList.toggle("active", slot.path === activePath);
    slot.problem.textContent = problemWith(slot.field, slot.node);
  }
  drawSource();
  for (const mark of $("source").querySelectorAll("mark")) {
    const slot = mark.marks.map(slotOf).find((it) => it.path === activePath);
    mark.style.setProperty("--hue", (slot ?? slotOf(mark.marks.at(-1))).hue);
    mark.classList.toggle("active", Boolean(slot));
  }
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

function objectBody(slot) {
  const { field, node, path } = slot;
  if (!node.members) return [addButton(slot, () => change(slot, begun(field)))];
  return membersOf(field, node).map(([key, inner]) =>
    drawField(inner, memberOf(node, key), `${path}/${key}`, key),
  );
}

function listBody(slot) {
  const { field, node, path } = slot;
  const items = node.items ?? [];
  const add = () =>
    change(slot, { items: [...items, begun(field.item)] }, `${path}/${items.length}`);
  const remover = (item) => () => change(slot, { items: items.filter((it) => it !== item) });
  return [
    ...items.map((it, at) => drawField(field.item, it, `${path}/${at}`, `${at + 1}`, remover(it))),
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
      change(slot, target.value ? { json: target.value } : emptied(field));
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
