"use strict";
// A result's view: the report, with all that needs the server.

const DEVICE_POLL = 3000;
const USUAL_FILE_NAMES = { samples: "samples.npz", profile: "profile.toml", recipe: "recipe.json" };

class ResultView {
  constructor(key, name, token, signal) {
    Object.assign(this, { key, name, token, signal, path: `v1/results/${encodeURIComponent(key)}`, stem: name.replace(/\.\w+$/, "") });
  }

  async fetchPage() {
    const query = new URLSearchParams({ format: "html", name: this.name });
    return (await call(`${this.path}/diff?${query}`, { token: this.token, signal: this.signal })).text();
  }

  async show() {
    const waiting = html("p", {}, "Fetching the result…");
    byId("result-report").replaceChildren(waiting);
    this.report = showReport(byId("result-report"), await this.fetchPage().finally(() => waiting.remove()));
    this.request = JSON.parse(this.report.dataset.request);
    for (const element of this.report.querySelectorAll("[data-online]")) element.hidden = !!this.token && element.dataset.online === "owner";
    this.bind("[data-download]", ({ dataset }) => this.download(this, dataset.download, `optimized${dataset.suffix}`));
    this.bind("[data-save]", async () => save(new Blob([await this.fetchPage()], { type: "text/html" }), `${this.stem}.html`));
    this.bind("[data-copy]", (pressed) => this.copyLink(pressed));
    this.bind("[data-recipe]", async () => save(await (await call(`${this.path}/recipe`, { token: this.token })).blob(), `${this.stem}.recipe.json`));
    this.bind("[data-apply]", (pressed) => this.apply(pressed));
    this.report.addEventListener("picked", ({ detail }) => this.token || this.offerCut(detail));
    for (const { firstChild } of this.report.querySelectorAll(".advice li, .caveats li")) firstChild.data = inPageWords(firstChild.data);
    this.bind("[data-alternative]", (pressed) => this.downloadPoint(pressed));
    this.report.querySelector("#curl").textContent = this.curl();
    this.report.querySelector("h1").focus({ preventScroll: true });
    scrollTo(0, 0);
    if (this.report.querySelector("[data-devices]")) await Promise.all([this.token || this.offerLink(), this.followDevices()]);
  }

  bind(selector, action) {
    for (const pressed of this.report.querySelectorAll(selector)) pressed.onclick = () => reporting("view-error", () => action(pressed));
  }

  get options() {
    return Object.entries(this.request.options).flatMap(([name, given]) => [given].flat().map((value) => [name, value]));
  }

  hashes() {
    return Object.entries(this.request.hashes).map(([slot, hash]) => [`${slot}_sha256`, hash]);
  }

  curl() {
    const sent = draft.files.get("model")?.name === this.name ? draft.files : new Map();
    const names = Object.keys(this.request.hashes).map((slot) => [slot, sent.get(slot)?.name ?? USUAL_FILE_NAMES[slot] ?? this.name]);
    const query = new URLSearchParams(this.options).toString().replaceAll("%3A", ":");
    const { suffix } = this.report.querySelector("[data-download]").dataset;
    return curlLine(`v1/optimize${query && `?${query}`}`, Object.fromEntries(names), `${this.stem}.optimized${suffix}`);
  }

  async download({ key, token }, query, ending) {
    save(await (await call(`v1/results/${encodeURIComponent(key)}/model${query}`, { token })).blob(), `${this.stem}.${ending}`);
  }

  // Advice adds to an option that is a list. A cut replaces it.
  async apply(pressed, replaces = []) {
    const option = asPair(pressed.dataset.apply), label = pressed.textContent, all = this.report.querySelectorAll("[data-apply]");
    const others = this.options.filter(([name]) => !replaces.includes(name) && (name !== option[0] || Array.isArray(this.request.options[name])));
    for (const each of all) each.disabled = true;
    pressed.textContent = "Starting…";
    try {
      location.hash = `job=${(await startJob(this.name, [...others, option, ...this.hashes()], {})).id}`;
    } catch (error) {
      for (const each of all) each.disabled = false;
      pressed.textContent = label;
      throw error;
    }
  }

  // `node` is the picked op as the caller's model has it, since only that model can be cut.
  offerCut(node) {
    const place = this.report.querySelector("[data-cut]");
    const tensor = node?.subgraph === 0 && node.tensor !== null && !node.weights && { tflite: `%${node.tensor}`, onnx: node.name }[this.request.input_format];
    place.hidden = !tensor;
    const cut = (label, side, ...alsoReplaced) =>
      button(label, ({ target }) => reporting("view-error", () => this.apply(target, [side, ...alsoReplaced])), { "data-apply": `${side}=${tensor}` });
    place.replaceChildren(cut("End the model here", "outputs", "take", "drop", "pool"), cut("Start the model here", "inputs", "shape"));
  }

  // Only the result's own file is kept, so a point is built again from its recipe.
  async downloadPoint(pressed) {
    const index = +pressed.dataset.alternative;
    Object.assign(pressed, { disabled: true, textContent: "Building…" });
    try {
      const built = await callForJson(`${this.path}/alternatives/${index}`, { method: "POST", token: this.token });
      // Only a visitor needs the token, so it stays out of the owner's address bar.
      built.token = this.token && built.token;
      await this.download(built, "", `point${index + 1}.tflite`);
      pressed.closest("tr").querySelector("[data-checked]")?.remove();
      pressed.after(html("a", { href: this.addressOf(built), "data-checked": "" }, " Its report"));
    } finally {
      Object.assign(pressed, { disabled: false, textContent: "Download" });
    }
  }

  addressOf({ key, token }) {
    return `#${new URLSearchParams({ result: key, name: this.name, ...(token && { token }) })}`;
  }

  async copyLink(pressed) {
    const share = this.token ? this : await callForJson(`${this.path}/share`), link = new URL(this.addressOf(share), location).href;
    const shown = this.report.querySelector("[data-shared]");
    shown.hidden = false;
    shown.querySelector("input").value = link;
    shown.querySelector("input").select();
    shown.querySelector("small").hidden = !share.token;
    // Browsers allow copying only over HTTPS, and some only at the very moment of the click.
    pressed.textContent = await navigator.clipboard?.writeText(link).then(() => "Copied", () => null) ?? "Copy it below";
  }

  async offerLink() {
    const part = (name) => this.report.querySelector(`[data-devices] [data-part=${name}]`), base = new URL(".", location);
    const link = await callForJson(`${this.path}/link?${new URLSearchParams({ base, name: this.name })}`, { signal: this.signal });
    part("link").href = link.url;
    part("code").replaceChildren(html("img", { class: "qr", src: link.qr_code, alt: "A QR code of the link" }));
    part("command").textContent = `${link.token ? "GRAPHOPT_API_KEY=YOUR_KEY " : ""}graphopt measure ${this.key} --server ${base}`;
    // Half of its time is left when it is replaced. A computer that slept may be later, so the clock is what counts.
    this.linkStaleAt = link.expires_at ? (Date.now() + Date.parse(link.expires_at)) / 2 : Infinity;
    part("loopback").hidden = !/^(localhost|127\.[\d.]+|\[::1\])$/.test(location.hostname);
    part("insecure").hidden = isSecureContext;
    part("expiry").textContent = link.expires_at ? `It needs no key, and works until ${new Date(link.expires_at).toLocaleTimeString()}.` : "";
    if (!link.missing) return;
    part("missing").textContent = link.missing;
    part("code").hidden = part("in-browser").hidden = true;
  }

  // Only the parts that a measurement changes are replaced, so that the graph stays where the reader left it.
  async followDevices() {
    for (await pause(DEVICE_POLL); !this.signal.aborted; await pause(DEVICE_POLL)) {
      if (document.hidden) continue;
      try {
        if (Date.now() > this.linkStaleAt) await this.offerLink();
        const [newest] = await callForJson(`${this.path}/measurements`, { token: this.token, signal: this.signal });
        if (!newest || Date.parse(newest.received_at) === Date.parse(this.report.querySelector("[data-newest]").dataset.newest)) continue;
        const fresh = reportIn(await this.fetchPage());
        for (const part of [".verdict", "[data-measurements]"]) this.report.querySelector(part).replaceWith(fresh.querySelector(part));
      } catch (error) {
        if (!error.passes) throw error;
      }
    }
  }
}
