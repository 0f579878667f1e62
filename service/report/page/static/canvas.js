"use strict";
// Pan and zoom over an outline. Only the sections in sight are laid out, so the size of a graph does not matter.

const SECTION_GAP = 44, LEAST_ZOOM = 0.12, MOST_ZOOM = 2.5, MOST_FAR_EDGES = 300, MOST_FITTED = 4;
const KEY_STEPS = { ArrowUp: [0, 80], ArrowDown: [0, -80], ArrowLeft: [80, 0], ArrowRight: [-80, 0], PageUp: [0, 480], PageDown: [0, -480] };

class Canvas {
  constructor(element, { describe, onPick, onMove }) {
    Object.assign(this, { element, describe, onPick, onMove, x: 0, y: 0, zoom: 1, placed: [] });
    this.farEdges = svg("g");
    this.world = element.appendChild(svg("g"));
    this.listen();
  }

  // Puts the group at `place` at a share of the height, from the top.
  show(outline, place, share = 0.5) {
    this.outline = outline;
    const section = this.laidOut(outline.sectionOf[place]);
    section.top = 0;
    this.placed = [section];
    const box = this.box(place), { width, height } = this.element.getBoundingClientRect();
    this.x = width / 2 - (section.drawing.width * this.zoom < width ? 0 : box.x * this.zoom);
    this.y = height * share - box.y * this.zoom;
    this.update(true);
    return box;
  }

  laidOut(section) {
    const groups = this.outline.groups.slice(section.start, section.end);
    section.drawing ??= layOut(groups.map((group, offset) => ({ id: section.start + offset, ...this.describe(group) })), section.inner);
    return section;
  }

  box(place) {
    const section = this.outline.sectionOf[place];
    if (!this.placed.includes(section)) return null;
    const box = section.drawing.boxes.get(place);
    return { ...box, x: box.x - section.drawing.width / 2, y: box.y + section.top };
  }

  update(changed = false) {
    const { placed, outline: { sections } } = this;
    const top = -this.y / this.zoom, bottom = top + this.element.clientHeight / this.zoom;
    const end = (section) => section.top + section.drawing.height + SECTION_GAP;
    const before = `${placed[0].index} ${placed.length}`;
    while (end(placed.at(-1)) < bottom && sections[placed.at(-1).index + 1]) {
      const next = this.laidOut(sections[placed.at(-1).index + 1]);
      next.top = end(placed.at(-1));
      placed.push(next);
    }
    while (placed[0].top > top && placed[0].index > 0) {
      const previous = this.laidOut(sections[placed[0].index - 1]);
      previous.top = placed[0].top - previous.drawing.height - SECTION_GAP;
      placed.unshift(previous);
    }
    while (placed.length > 2 && end(placed[1]) < top) placed.shift();
    while (placed.length > 2 && placed.at(-2).top > bottom) placed.pop();
    if (changed || before !== `${placed[0].index} ${placed.length}`) this.attach();
    this.world.setAttribute("transform", `translate(${this.x} ${this.y}) scale(${this.zoom})`);
    const reached = (y) => {
      const section = placed.findLast((each) => each.top <= y) ?? placed[0];
      return section.start + (section.end - section.start) * Math.min(Math.max((y - section.top) / section.drawing.height, 0), 1);
    };
    this.onMove(reached(top), reached(bottom));
  }

  attach() {
    const incoming = this.placed.flatMap((section) => section.incoming).slice(0, MOST_FAR_EDGES);
    this.farEdges.replaceChildren(...incoming.map((edge) => {
      const to = this.box(edge.to);
      const outOfSight = { x: to.x, y: this.placed[0].top - SECTION_GAP, height: 0 };
      return drawFarEdge(edge, this.box(edge.from) ?? outOfSight, to);
    }));
    for (const { drawing, top } of this.placed) drawing.element.setAttribute("transform", `translate(${-drawing.width / 2} ${top})`);
    this.world.replaceChildren(this.farEdges, ...this.placed.map((section) => section.drawing.element));
  }

  // The whole graph or, if it is too long to lay out at once, the sections in sight.
  fit() {
    const { sections } = this.outline, { clientWidth, clientHeight } = this.element;
    this.placed = sections.length <= MOST_FITTED ? sections.map((section) => this.laidOut(section)) : this.placed;
    let height = 0;
    for (const section of this.placed) {
      section.top = height;
      height += section.drawing.height + SECTION_GAP;
    }
    const width = Math.max(...this.placed.map((section) => section.drawing.width));
    const everything = sections.length <= MOST_FITTED ? clientHeight / height : Math.max(clientHeight / height, LEAST_ZOOM);
    this.zoom = Math.min(clientWidth / width, everything, 1);
    this.x = clientWidth / 2;
    this.y = Math.max((clientHeight - (height - SECTION_GAP) * this.zoom) / 2, 0);
    this.update(true);
  }

  pan(dx, dy) {
    this.x += dx;
    this.y += dy;
    this.update();
  }

  magnify(factor, x = this.element.clientWidth / 2, y = this.element.clientHeight / 2) {
    const change = Math.min(Math.max(this.zoom * factor, Math.min(LEAST_ZOOM, this.zoom)), MOST_ZOOM) / this.zoom;
    this.zoom *= change;
    this.pan((x - this.x) * (1 - change), (y - this.y) * (1 - change));
  }

  listen() {
    const { element } = this, pointers = new Map();
    let pressed = null, travelled = 0;
    element.onpointerdown = (event) => {
      pointers.set(event.pointerId, event);
      element.setPointerCapture(event.pointerId);
      [pressed, travelled] = [event.target.closest(".node, .edge"), 0];
    };
    element.onpointermove = (event) => {
      const last = pointers.get(event.pointerId);
      if (!last) return;
      const other = [...pointers.values()].find((each) => each !== last);
      const apart = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
      pointers.set(event.pointerId, event);
      travelled += apart(event, last);
      if (other) this.magnify(apart(event, other) / (apart(last, other) || 1));
      else this.pan(event.clientX - last.clientX, event.clientY - last.clientY);
    };
    element.onpointerup = element.onpointercancel = (event) => {
      pointers.delete(event.pointerId);
      if (pressed && travelled < 5) this.onPick(Number(pressed.dataset.id));
    };
    // Until the graph has the focus, the wheel goes on scrolling the page.
    element.addEventListener("wheel", (event) => {
      if (!event.ctrlKey && document.activeElement !== element) return;
      event.preventDefault();
      const { left, top } = element.getBoundingClientRect();
      if (event.ctrlKey) this.magnify(Math.exp(-event.deltaY / 300), event.clientX - left, event.clientY - top);
      else this.pan(-event.deltaX, -event.deltaY);
    }, { passive: false });
    element.onkeydown = (event) => {
      const factor = { "+": 1.25, "=": 1.25, "-": 0.8 }[event.key];
      if (event.ctrlKey || event.metaKey || !(factor || KEY_STEPS[event.key])) return;
      event.preventDefault();
      if (factor) this.magnify(factor);
      else this.pan(...KEY_STEPS[event.key]);
    };
  }
}
