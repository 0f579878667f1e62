"use strict";
// What the whole-graph view draws: both graphs merged, unchanged stretches folded, and cut into sections.

const SHORTEST_FOLD = 4, SMALLEST_SECTION = 30, LARGEST_SECTION = 70;

// An op that was changed goes by its new id in both graphs.
function bothGraphs(diff) {
  const renamed = new Map(diff.graph_after.filter((node) => node.was).map((node) => [node.was, node.id]));
  const now = (id) => renamed.get(id) ?? id;
  const earlier = diff.graph_before.map((node) => ({
    ...node, id: now(node.id), sources: Object.fromEntries(Object.entries(node.sources).map(([from, label]) => [now(from), label])),
  }));
  const [before, after] = [earlier, diff.graph_after].map((nodes) => new Map(nodes.map((node) => [node.id, node])));
  return { before, after, both: new Map([...before, ...after]) };
}

// Each op's last rewrite. One that was changed first, and so got a new id, ends as its successor does.
function lastRewrites(diff) {
  const last = new Map();
  for (const change of diff.changes.filter((each) => each.rule).reverse()) {
    const note = (op, outcome = change) => last.has(`op${op.id}`) || last.set(`op${op.id}`, outcome);
    for (const op of [...change.removed, ...change.added, ...change.changed.map((pair) => pair.after)]) note(op);
    for (const { before, after } of change.changed) note(before, last.get(`op${after.id}`));
  }
  return last;
}

const statusOf = ({ before, after }, id) => (!after.has(id) ? "removed" : !before.has(id) ? "added" : after.get(id).was ? "changed" : "kept");

// Of the ops that only unpack weights, those that are refused or `revealed` are drawn.
function merged(graphs, side, revealed) {
  const { before } = graphs;
  const shown = new Map([...graphs[side]].filter(([id, node]) => !node.weights || node.refusal || revealed.has(id)));
  const nodes = [...shown.values()].map((node) => {
    const edge = (style) => ([from, label]) => ({ from, to: node.id, label, style });
    const status = statusOf(graphs, node.id);
    const own = Object.entries(node.sources).map(edge(status === "removed" ? "removed" : ""));
    const lost = side === "both" && ["kept", "changed"].includes(status) ? Object.entries(before.get(node.id).sources) : [];
    const edges = [...own, ...lost.filter(([from]) => !(from in node.sources)).map(edge("removed"))];
    // The merged picture is about what is left to mend.
    const refusal = side === "both" && status === "removed" ? null : node.refusal;
    return { ...node, status, refusal, edges: edges.filter(({ from }) => shown.has(from)) };
  });
  return inOrder(nodes.sort((a, b) => a.subgraph - b.subgraph || a.position - b.position));
}

// Each node after its sources. Two graphs merged may hold a cycle, which is then broken anywhere.
function inOrder(nodes) {
  const byId = new Map(nodes.map((node) => [node.id, node])), entered = new Set(), order = new Set();
  for (const root of nodes) {
    const stack = [root];
    while (stack.length) {
      const node = stack.at(-1);
      if (entered.has(node)) order.add(stack.pop());
      else {
        entered.add(node);
        for (const { from } of node.edges) if (!entered.has(byId.get(from))) stack.push(byId.get(from));
      }
    }
  }
  return [...order];
}

// Lists of nodes, each drawn as one box.
function folded(nodes, standsOut) {
  const outstanding = new Set(nodes.filter(standsOut).map((node) => node.id));
  const context = new Set(outstanding);
  for (const node of nodes) {
    for (const { from, to } of node.edges) {
      if (outstanding.has(from) || outstanding.has(to)) context.add(from).add(to);
    }
  }
  const runs = [];
  let open = null;
  for (const node of nodes) {
    if (context.has(node.id) || node.border) {
      runs.push([node]);
      open = null;
    } else if (open && open[0].device === node.device && open[0].subgraph === node.subgraph) open.push(node);
    else runs.push((open = [node]));
  }
  return runs.flatMap((run) => (run.length < SHORTEST_FOLD ? run.map((node) => [node]) : [run]));
}

// Sections are laid out one at a time, so each ends where the fewest edges cross.
function outline(groups) {
  const placeOf = new Map(groups.flatMap((group, place) => group.map((node) => [node.id, place])));
  const edges = new Map(), opened = new Array(groups.length + 1).fill(0);
  for (const edge of groups.flat().flatMap((node) => node.edges)) {
    const from = placeOf.get(edge.from), to = placeOf.get(edge.to);
    if (from === to || edges.has(`${from} ${to}`)) continue;
    edges.set(`${from} ${to}`, { ...edge, from, to });
    opened[Math.min(from, to) + 1] += 1;
    opened[Math.max(from, to) + 1] -= 1;
  }
  let count = 0;
  const crossing = opened.map((step) => (count += step));
  const sections = [], sectionOf = [];
  for (let start = 0; start < groups.length;) {
    let end = Math.min(start + LARGEST_SECTION, groups.length);
    for (let cut = end; end < groups.length && cut >= start + SMALLEST_SECTION; cut--) {
      if (crossing[cut] < crossing[end]) end = cut;
    }
    const section = { index: sections.length, start, end, inner: [], incoming: [] };
    sections.push(section);
    while (start < end) sectionOf[start++] = section;
  }
  for (const edge of edges.values()) {
    sectionOf[edge.to][sectionOf[edge.from] === sectionOf[edge.to] ? "inner" : "incoming"].push(edge);
  }
  return { groups, placeOf, sections, sectionOf };
}
