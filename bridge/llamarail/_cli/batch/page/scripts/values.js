// A value is a tree of nodes: {members: [[key, node]]}, {items: [node]}, or a leaf {json, span,
// confidence}. A leaf keeps its JSON text, so no number is rounded. An empty node is an absent key.
// A span is [source, start, end].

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

/** Those of a union depend on the label under its tag. */
function membersOf(field, node) {
  return field.branches?.[memberOf(node, field.tag).json] ?? field.members;
}

/** Drops the members that belong to another branch of a union. */
function prune(field, node) {
  if (field.type === "list") node.items?.forEach((item) => prune(field.item, item));
  if (field.type !== "object" || !node.members) return;
  const fields = new Map(membersOf(field, node));
  if (field.tag) node.members = node.members.filter(([key]) => fields.has(key));
  for (const [key, inner] of fields) prune(inner, memberOf(node, key));
}
