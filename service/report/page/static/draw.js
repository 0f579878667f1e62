"use strict";
// Elements, and graphs laid out by dagre. Text from a model only ever becomes a text node.

function fill(made, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const button = (label, onclick, attributes = {}) => Object.assign(html("button", { type: "button", ...attributes }, label), { onclick });

const CHARACTER = 7.3, LINE = 15, LONGEST_TEXT = 38;
// dagre's time grows with the ranks that edges cross, so longer ones are drawn without its help.
const LONGEST_ROUTED = 8, MOST_ROUTED = 400;

const shortened = (text) => (text.length > LONGEST_TEXT ? `${text.slice(0, LONGEST_TEXT - 1)}…` : text);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function sized(node) {
  const lines = node.lines.filter(([, text]) => text).map(([style, text]) => [style, shortened(text)]);
  const width = Math.max(...lines.map(([, text]) => text.length)) * CHARACTER + 20;
  return { ...node, lines, width, height: lines.length * LINE + 12 };
}

// Nodes are {id, lines: [[style, text]], style}, producers first. Edges are {from, to, label, style}.
function layOut(nodes, edges) {
  const boxes = new Map(nodes.map((node) => [node.id, sized(node)]));
  const depth = new Map(nodes.map((node) => [node.id, 0]));
  const incoming = Map.groupBy(edges, (edge) => edge.to);
  for (const { id } of nodes) {
    for (const edge of incoming.get(id) ?? []) depth.set(id, Math.max(depth.get(id), depth.get(edge.from) + 1));
  }
  const readers = Map.groupBy(edges, (edge) => edge.from);
  const span = (edge) => readers.get(edge.from).length > 1 ? depth.get(edge.to) - depth.get(edge.from) : 1;
  const routed = new Set(edges.filter((edge) => span(edge) <= LONGEST_ROUTED).slice(0, MOST_ROUTED));

  const graph = new dagre.graphlib.Graph().setGraph({ ranksep: 18, nodesep: 20, edgesep: 14, marginx: 8, marginy: 8 });
  const names = new Map(nodes.map((node, index) => [node.id, `n${index}`]));
  for (const [id, box] of boxes) graph.setNode(names.get(id), box);
  const routes = new Map();
  for (const edge of routed) {
    routes.set(edge, { width: shortened(edge.label).length * CHARACTER * 0.92, height: 12, labelpos: "c" });
    graph.setEdge(names.get(edge.from), names.get(edge.to), routes.get(edge));
  }
  dagre.layout(graph);

  const lines = edges.map((edge) =>
    routes.has(edge) ? drawRoute(edge, routes.get(edge)) : drawFarEdge(edge, boxes.get(edge.from), boxes.get(edge.to)));
  for (const box of boxes.values()) box.element = drawNode(box);
  const { width, height } = graph.graph();
  return { boxes, width, height, element: svg("g", {}, ...lines, ...[...boxes.values()].map((box) => box.element)) };
}

function drawNode(box) {
  const { x, y, width, height } = box;
  const texts = box.lines.map(([style, text], index) =>
    svg("text", { class: style, y: index * LINE + 17 - height / 2 }, text));
  return svg("g", { class: `node ${box.style}`, transform: `translate(${x} ${y})`, "data-id": box.id },
    svg("title", {}, box.hint ?? ""), svg("rect", { x: -width / 2, y: -height / 2, width, height, rx: 5 }), ...texts);
}

function drawEdge(edge, style, path, { x, y }) {
  return svg("g", { class: `edge ${edge.style ?? ""} ${style}`, "data-id": edge.from },
    svg("path", { d: path }), svg("text", { x, y: y + 4 }, shortened(edge.label)));
}

function drawRoute(edge, route) {
  const [first, ...rest] = route.points;
  const bends = rest.slice(0, -1).map((point, index) => {
    const next = rest[index + 1];
    return `Q${point.x} ${point.y} ${(point.x + next.x) / 2} ${(point.y + next.y) / 2}`;
  });
  const path = `M${first.x} ${first.y}${bends.join("")}L${rest.at(-1).x} ${rest.at(-1).y}`;
  return drawEdge(edge, "", path, "x" in route ? route : rest[0]);
}

function drawFarEdge(edge, from, to) {
  const top = from.y + from.height / 2, bottom = to.y - to.height / 2;
  const bow = Math.min(Math.max(bottom - top - 80, 0) / 2, 320), lead = Math.min(60, Math.abs(bottom - top) / 2);
  const path = `M${from.x} ${top}C${from.x + bow} ${top + lead} ${to.x + bow} ${bottom - lead} ${to.x} ${bottom}`;
  return drawEdge(edge, "far", path, { x: (from.x + to.x) / 2 + bow * 0.75, y: (top + bottom) / 2 });
}

// The first header shows a server behind a proxy that its own page is calling: no other site's can add one.
const headersWith = (key) => ({ "X-Requested-With": "graphopt", ...(key && { Authorization: `Bearer ${key}` }) });
