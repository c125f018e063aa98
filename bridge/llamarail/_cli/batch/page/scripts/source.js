// The source with its marks, and what is selected in it.

let drawn = { row: null, marks: "" };
const slotOf = (mark) => slots[mark.slot];

/** A long text is slow to lay out, so it is drawn again only if a span has moved. */
function drawSource() {
  const marks = slots.flatMap(({ field, node, path }, slot) => {
    const own = field.type === "json" ? leaves(node) : [node];
    return own.filter((it) => it.span).map(({ span }) => ({ slot, path, span }));
  });
  if (drawn.row === row && drawn.marks === JSON.stringify(marks)) return;
  drawn = { row, marks: JSON.stringify(marks) };
  const pictures = row.pictures.map((src) => element("img", { src, alt: "The row's picture" }));
  const texts = row.sources.flatMap((source, number) => {
    const own = marks.filter(({ span }) => span[0] === number);
    const text = element("div", { className: "text", source: number });
    for (const piece of piecesOf(source, own)) text.append(piece);
    return source.text.trim() ? [element("h3", {}, source.name), text] : [];
  });
  $("source").replaceChildren(...pictures, ...texts);
}

/** The text, cut wherever a page or a mark starts or ends. Marks may overlap. */
function* piecesOf({ text, pages }, marks) {
  const cuts = [0, text.length, ...pages, ...marks.flatMap(({ span }) => span.slice(1))];
  const edges = [...new Set(cuts)].sort((a, b) => a - b);
  const ahead = [...marks].sort((a, b) => b.span[1] - a.span[1]);
  let inside = [];
  for (const [at, start] of edges.entries()) {
    while (ahead.at(-1)?.span[1] === start) inside.push(ahead.pop());
    inside = inside.filter(({ span }) => span[2] > start);
    if (pages.includes(start)) yield pageBreak(pages.lastIndexOf(start) + 2);
    const piece = text.slice(start, edges[at + 1]);
    yield inside.length ? markFor(piece, [...inside]) : piece;
  }
}

/** Its words are style and not text, so they do not count in a selection's offsets. */
function pageBreak(number) {
  const made = element("span", { className: "page" });
  made.dataset.page = number;
  return made;
}

function markFor(text, marks) {
  const title = marks.map((it) => it.path).join(", ");
  const onclick = () => activate(slotOf(marks.at(-1)), { focus: true, scroll: false });
  return element("mark", { marks, title, onclick }, text);
}

function scrollToSpan(slot) {
  const mark =
    slot &&
    [...$("source").querySelectorAll("mark")].find((it) =>
      it.marks.some(({ path }) => path === slot.path),
    );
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
  const slot = activeSlot();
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
