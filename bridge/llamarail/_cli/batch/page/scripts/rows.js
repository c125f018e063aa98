// The list of rows, of which only those in view are drawn.

const ROW_HEIGHT = 54;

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
  $("undo").disabled = !steps.length;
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
