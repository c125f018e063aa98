// Checks a value against its field, which form.py describes.

const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$/;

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
  if (node.json === undefined) return "";
  if (field.type === "label") return field.labels.includes(node.json) ? "" : "Pick a label.";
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
    membersOf(field, node).every(([key, it]) => isValid(it, memberOf(node, key)))
  );
}
