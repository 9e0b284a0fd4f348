"use strict";
// Builds and updates the page's elements. Whatever the server sends becomes a text node or an
// attribute's value, and never markup.

const $ = id => document.getElementById(id);

function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter(child => child !== ""));
  return node;
}

// Gives `parent` these children, but leaves alone the nodes that have not changed. A selection or a
// screen reader's place thus survives a poll, and an alert is not announced again.
function update(parent, ...children) {
  const wanted = [...element("div", {}, ...children).childNodes];
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
  wanted.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (!old.cloneNode().isEqualNode(node.cloneNode())) old.replaceWith(node);
    else if (node instanceof Element) update(old, ...node.childNodes);
  });
}

// Each row is a list of cells. A cell takes its column's class and name, which a narrow screen shows.
function fillTable(table, rows, textIfEmpty) {
  const headings = [...table.tHead.rows[0].cells];
  const cell = (content, column) => element(
    "td", {class: headings[column].className, "data-column": headings[column].textContent.trim()},
    content);
  const lines = rows.map(cells => element("tr", {}, ...cells.map(cell)));
  const nothing = element("td", {colspan: headings.length, class: "faint wide"}, textIfEmpty);
  table.tHead.hidden = rows.length === 0;
  update(table.tBodies[0], ...(rows.length > 0 ? lines : [element("tr", {}, nothing)]));
}

// `parts` maps each part's class to its amount. The figures always stand beside the bar, so screen
// readers skip it.
function bar(parts, total) {
  const pieces = Object.entries(parts).map(([name, amount]) =>
    element("span", {class: name, style: `width: ${100 * amount / (total || 1)}%`}));
  return element("div", {class: "bar", "aria-hidden": true}, ...pieces);
}

function swatch(part) {
  return element("i", {class: part});
}

// Each fact is a name, a value and perhaps the class of its part of a bar.
function facts(...list) {
  return element("dl", {}, ...list.flatMap(([name, value, part]) => [
    element("dt", {}, part ? swatch(part) : "", name),
    element("dd", {}, value),
  ]));
}

function styled(className, text) {
  return element("span", {class: className}, text);
}
