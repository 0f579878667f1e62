"use strict";
// The whole-graph view: its controls, search, and the overview strip.

const OVERVIEW_BARS = 200, READABLE_ZOOM = 0.7, HEAT_STEPS = 4;

class WholeGraph {
  constructor(root, diff, times) {
    this.root = root;
    this.graphs = bothGraphs(diff);
    this.times = new Map(times.map((time) => [time.node, time]));
    this.longest = times[0]?.share;
    this.part = (name) => root.querySelector(`[data-part=${name}]`);
    this.unfolded = new Set();
    this.rules = lastRewrites(diff);
    this.canvas = new Canvas(this.part("canvas"), {
      describe: (group) => this.describe(group),
      onPick: (place) => this.pick(place),
      onMove: (from, to) => fill(this.here, { x: from, width: Math.max(to - from, this.outline.groups.length / 300) }, []),
    });
    if (this.part("canvas").clientWidth < 600) this.canvas.zoom = READABLE_ZOOM;
    this.listen();
    this.rebuild();
  }

  get side() {
    return this.part("side").value;
  }

  get byDevice() {
    return this.part("colour")?.value === "device";
  }

  get byTime() {
    return this.part("colour")?.value === "time";
  }

  // From 0, for an op that takes next to nothing, up to that of the slowest.
  heat(node) {
    return Math.round((HEAT_STEPS * (this.times.get(node.id)?.share ?? 0)) / (this.longest || 1));
  }

  standsOut(node) {
    if (this.byTime) return this.heat(node) > 0;
    return Boolean(node.refusal) || (!this.byDevice && node.status !== "kept");
  }

  rebuild(around = null) {
    this.nodes = merged(this.graphs, this.side, this.unfolded);
    const keeps = (node) => !this.part("fold").checked || this.standsOut(node) || this.unfolded.has(node.id);
    this.outline = outline(folded(this.nodes, keeps));
    this.drawOverview();
    const first = this.nodes.find((node) => node.refusal && node.status !== "removed");
    const place = this.outline.placeOf.get(around ?? first?.id);
    if (this.nodes.length) this.canvas.show(this.outline, place ?? 0, place === undefined ? 0.07 : 0.5);
  }

  describe(group) {
    const [node] = group;
    const device = this.byDevice && node.device ? `on ${node.device}` : "";
    const placed = device && !["cpu", "micro"].includes(node.device) ? "accelerated" : "";
    if (group.length > 1) {
      const title = counted(group.length, this.byDevice || this.byTime ? "op" : "unchanged op");
      return { style: `folded ${placed}`, lines: [["title", `⋯ ${title}`], ["detail", device], ["detail", "click to unfold"]] };
    }
    const style = [this.byTime ? `heat${this.heat(node)}` : this.byDevice ? placed : node.status, node.border && "border", node.refusal && "refused"];
    const lines = [
      ["title", SIGNS[node.status] + node.kind],
      ["detail", node.border ? node.name : (this.byTime && this.timeOf(node)) || device || this.rules.get(node.id)?.rule],
      ["detail", node.subgraph && node.border ? `of subgraph ${node.subgraph}` : ""],
      ["detail reason", node.refusal && `⚠ ${node.refusal}`],
    ];
    return { style: style.filter(Boolean).join(" "), lines, hint: node.name };
  }

  timeOf(node) {
    const time = this.times.get(node.id);
    return time && `${(100 * time.share).toFixed(1)}% of the time, ${time.ms.toPrecision(2)} ms`;
  }

  drawOverview() {
    const { groups } = this.outline, step = Math.ceil(groups.length / OVERVIEW_BARS), bars = [];
    for (let x = 0; x < groups.length; x += step) {
      const part = groups.slice(x, x + step).map(([node]) => node), refused = part.some((node) => node.refusal);
      const share = refused ? 1 : (0.6 * part.filter((node) => this.standsOut(node)).length) / part.length;
      bars.push(svg("rect", { x, y: 1 - share, width: step * 0.8, height: share, class: refused ? "refused" : "" }));
    }
    this.here = svg("rect", { class: "here", y: 0, height: 1 });
    this.part("overview").replaceChildren(...bars, this.here);
    this.part("overview").setAttribute("viewBox", `0 0 ${groups.length} 1`);
  }

  pick(place) {
    const group = this.outline.groups[place];
    if (group.length === 1) return this.select(group[0], this.canvas.box(place) ?? this.canvas.show(this.outline, place));
    for (const node of group) this.unfolded.add(node.id);
    this.rebuild(group[0].id);
  }

  select(node, box) {
    this.marked?.classList.remove("found");
    (this.marked = box.element).classList.add("found");
    this.current = node.id;
    const change = this.rules.get(node.id), was = this.graphs.before.get(node.id);
    const facts = [
      [node.status, node.device && `on ${node.device}`, node.options, node.name].filter(Boolean).join(" · "),
      node.status === "changed" && this.side !== "before" && `It was ${[was.kind, was.options, was.name].filter(Boolean).join(" · ")}`,
      change && `${change.rule}: ${change.sentence}`,
      this.timeOf(node),
      node.refusal && `⚠ Refused: ${node.refusal}`,
    ];
    this.part("selected").replaceChildren(html("b", {}, node.kind), " ", ...facts.filter(Boolean).flatMap((fact) => [fact, html("br")]));
    this.root.dispatchEvent(new CustomEvent("picked", { bubbles: true, detail: was }));
  }

  // It visits the ops that are drawn in their order, and then those that only unpack weights.
  goToNext(wanted) {
    const graph = this.graphs[this.side], drawn = this.nodes.map((node) => graph.get(node.id)).filter((node) => !node.weights);
    const found = [...drawn, ...[...graph.values()].filter((node) => node.weights)].filter(wanted);
    const index = (found.findIndex((node) => node.id === this.current) + 1) % found.length, id = found[index]?.id;
    this.part("matches").textContent = id ? `${index + 1} of ${found.length}` : "No op matches.";
    if (!id) return;
    if (this.outline.groups[this.outline.placeOf.get(id)]?.length !== 1) {
      this.unfolded.add(id);
      this.rebuild(id);
    }
    const place = this.outline.placeOf.get(id);
    this.canvas.zoom = Math.max(this.canvas.zoom, READABLE_ZOOM);
    this.select(this.outline.groups[place][0], this.canvas.show(this.outline, place));
    this.part("canvas").scrollIntoView({ block: "nearest" });
  }

  goToNextOfResult(wanted) {
    if (this.side === "before") {
      this.part("side").value = "both";
      this.rebuild();
    }
    this.goToNext((node) => this.graphs.after.has(node.id) && wanted(node));
  }

  listen() {
    const on = (name, event, action) => this.part(name)?.addEventListener(event, action);
    for (const name of ["side", "colour", "fold"]) {
      on(name, "change", () => {
        if (name === "colour" && (this.byDevice || this.byTime) && this.side === "both") this.part("side").value = "after";
        this.unfolded.clear();
        this.rebuild(this.current);
      });
    }
    on("search", "submit", (event) => {
      event.preventDefault();
      const words = event.target.elements.words.value.trim().toLowerCase();
      const names = (node) => [this.graphs.before, this.graphs.after].map((graph) => graph.get(node.id)?.name.toLowerCase());
      const texts = (node) => [node.kind, ...names(node), this.rules.get(node.id)?.rule, node.refusal, ...Object.values(node.sources)];
      const isNamed = (node) => names(node).includes(words), all = [...this.graphs.both.values()];
      const wanted = words && all.some(isNamed) ? isNamed : (node) => texts(node).some((text) => text?.toLowerCase().includes(words));
      if (![...this.graphs[this.side].values()].some(wanted) && all.some(wanted)) {
        this.part("side").value = "both";
        this.rebuild();
      }
      this.goToNext(wanted);
    });
    on("next-change", "click", () => this.goToNext((node) => !node.weights && statusOf(this.graphs, node.id) !== "kept"));
    on("next-op", "click", () => this.goToNext((node) => !node.weights));
    on("next-refused", "click", () => this.goToNextOfResult((node) => node.refusal));
    on("zoom-in", "click", () => this.canvas.magnify(1.25));
    on("zoom-out", "click", () => this.canvas.magnify(0.8));
    on("fit", "click", () => this.canvas.fit());
    on("overview", "click", (event) => {
      const { left, width } = event.currentTarget.getBoundingClientRect(), count = this.outline.groups.length;
      this.canvas.show(this.outline, Math.min(Math.floor(((event.clientX - left) / width) * count), count - 1));
    });
  }
}
