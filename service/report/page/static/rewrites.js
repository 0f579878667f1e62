"use strict";
// Each rewrite as a small picture, before and after.

const MOST_OPS_DRAWN = 120, LEAST_READABLE = 0.8;
const SIGNS = { added: "+ ", removed: "− ", changed: "Δ ", kept: "" };

function producersFirst(ops) {
  const makers = new Map(ops.flatMap((op) => op.outputs.map((tensor) => [tensor.id, op])));
  const order = new Set(), entered = new Set();
  const visit = (op) => {
    if (!op || entered.has(op)) return;
    entered.add(op);
    for (const tensor of op.inputs) visit(makers.get(tensor.id));
    order.add(op);
  };
  ops.forEach(visit);
  return [[...order], makers];
}

// Each op has a status. `results` holds the tensors that the rest of the graph reads.
function sidePicture(title, unordered, results, nothing) {
  const caption = html("figcaption", {}, `${title}: ${counted(unordered.length, "op")}`);
  if (!unordered.length) return html("figure", {}, caption, html("p", {}, nothing));
  const drawn = unordered.filter((op, index) => index < MOST_OPS_DRAWN || op.outputs.some((tensor) => results.has(tensor.id)));
  if (drawn.length < unordered.length) caption.append(`, of which ${drawn.length} are drawn`);
  const [ops, makers] = producersFirst(drawn);
  const nodes = new Map(), edges = new Map();
  const read = new Set(ops.flatMap((op) => op.inputs.map((tensor) => tensor.id)));
  const border = (tensor) => {
    const id = `tensor${tensor.id}`;
    nodes.set(id, { id, style: "border", hint: tensor.name, lines: [["detail", `%${tensor.id}`]] });
    return id;
  };
  const connect = (from, to, tensor) => edges.set(`${from} ${to}`, { from, to, label: tensor.type });
  for (const op of ops) {
    const id = `op${op.id}`;
    for (const tensor of op.inputs.filter((each) => !each.constant)) {
      connect(makers.has(tensor.id) ? `op${makers.get(tensor.id).id}` : border(tensor), id, tensor);
    }
    const constants = op.inputs.filter((each) => each.constant).map((each) => each.value ?? each.type).join(" ");
    const lines = [["title", `${SIGNS[op.status]}${op.kind}`], ["detail", constants], ["detail", op.options]];
    nodes.set(id, { id, style: op.status, lines, hint: [op.kind, constants, op.options, op.outputs[0]?.name].join("\n") });
    for (const tensor of op.outputs.filter((each) => results.has(each.id) || !read.has(each.id))) connect(id, border(tensor), tensor);
  }
  const { element, width, height } = layOut([...nodes.values()], [...edges.values()]);
  const label = `${title}: ${ops.map((op) => op.kind).join(", ")}`;
  return html("figure", {}, caption, ...zoomable(svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label }, element), width));
}

// A picture starts as large as its frame allows, but never too small to read. What does not fit scrolls.
function zoomable(picture, width) {
  const frame = html("div", { class: "frame", tabindex: 0 }, picture);
  let zoom = 1;
  const show = (wanted) => {
    zoom = Math.min(wanted, MOST_ZOOM);
    picture.setAttribute("width", width * zoom);
    frame.scrollLeft = (frame.scrollWidth - frame.clientWidth) / 2;
  };
  const fitting = () => Math.min(frame.clientWidth / width, 1);
  show(1);
  requestAnimationFrame(() => show(Math.max(fitting(), LEAST_READABLE)));
  const controls = html("div", { class: "row" },
    button("+", () => show(zoom * 1.25), { "aria-label": "Enlarge" }),
    button("−", () => show(Math.max(zoom * 0.8, LEAST_ZOOM)), { "aria-label": "Shrink" }),
    button("Whole width", () => show(fitting())));
  return [controls, frame];
}

function textDiff(text) {
  const styles = { "+": "better", "-": "worse", "@": "faint" };
  return html("pre", { tabindex: 0 }, ...text.split("\n").map((line) => html("span", { class: styles[line[0]] ?? "" }, `${line}\n`)));
}

function changePicture(change) {
  const side = (status, which) =>
    [...change[status].map((op) => ({ ...op, status })), ...change.changed.map((pair) => ({ ...pair[which], status: "changed" }))];
  const before = side("removed", "before"), after = side("added", "after"), results = new Set(change.results);
  const notes = [change.note, change.checked === false && "No comparison on LiteRT could see this rewrite."];
  const sides = html("div", { class: "sides" }, ...(before.length + after.length ? [
    sidePicture("Before", before, results, "Nothing was here."),
    sidePicture("After", after, results, "Nothing is left to compute here."),
  ] : []));
  return [...notes.filter(Boolean).map((note) => html("p", {}, note)), ...(change.text ? [textDiff(change.text)] : []), sides];
}

// Draws on opening, so that a model with thousands of rewrites costs no more than one.
function bindRule(details, changes) {
  const picture = html("div"), place = html("output");
  let index = 0;
  const show = (step) => {
    index = (index + step + changes.length) % changes.length;
    place.textContent = `${index + 1} of ${changes.length}`;
    picture.replaceChildren(...changePicture(changes[index]));
  };
  details.addEventListener("toggle", () => {
    if (changes.length > 1) details.append(html("div", { class: "row" }, button("Previous", () => show(-1)), place, button("Next", () => show(1))));
    details.append(picture);
    show(0);
  }, { once: true });
}
