"use strict";

// What all the scripts share. Text enters the page only through text nodes, so it is never markup.

const $ = (id) => document.getElementById(id);
const [page, ...rows] = $("data")
  .textContent.split("\n")
  .filter(Boolean)
  .map((it) => JSON.parse(it));
const DOUBTFUL = 0.6;

let shown = []; // The rows that pass the filter.
let row; // The one that is open.
let slots = []; // Its fields as they are drawn: {path, field, node, hue, element}.
let activePath = null;
const activeSlot = () => slots.find((it) => it.path === activePath);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((it) => it || it === 0));
  return made;
}

function notify(text, tone = "") {
  Object.assign($("notice"), { textContent: text, className: tone });
}
