// The keyboard and the mouse, and the start.

const slotAt = (target) => target.closest(".field")?.shows;

const KEYS = {
  j: () => open(shown[shown.indexOf(row) + 1]),
  k: () => open(shown[shown.indexOf(row) - 1]),
  a: accept,
  u: undo,
  e: () => focusOn(activeSlot() ?? slots[0]),
  "/": () => $("search").focus(),
};

/** What a key does, if anything. */
function actionFor({ key, target, ctrlKey, metaKey, shiftKey }) {
  const isTyping = target.matches("textarea, input, select");
  if (ctrlKey || metaKey) return { s: save, Enter: accept, z: isTyping ? null : undo }[key];
  if (key === "Escape" || (key === "Enter" && target.id === "search")) {
    return () => $("source").focus({ preventScroll: true });
  }
  if (key === "Enter") {
    const pressesButton = target.matches("button") && target.ariaPressed !== "true";
    return shiftKey || pressesButton ? null : accept;
  }
  const slot = activeSlot();
  if (isTyping) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[key];
    return step && target === slot?.control && slot.node.span ? () => movePlace(slot, step) : null;
  }
  const choice = [slot, ...slots].find((it) => it?.field.type === "label");
  const json = /^[1-9]$/.test(key) && choice?.field.labels[key - 1];
  return json ? () => change(choice, { json }) : KEYS[key];
}

function onKey(event) {
  const action = !event.isComposing && !event.altKey && actionFor(event);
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
  $("source").onmouseup = ({ detail }) => detail < 3 && takeSelection(); // A third click is a slip.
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
