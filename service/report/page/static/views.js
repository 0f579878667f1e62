"use strict";
// The page's views, chosen by the address after "#".

async function showTargets() {
  if (byId("targets").children.length) return;
  const targets = await callForJson("v1/targets");
  byId("targets").replaceChildren(...targets.map(({ name, description }, index) => html("label", {},
    html("input", { type: "radio", name: "target", value: name, ...(index ? {} : { checked: "" }) }),
    " ", html("b", {}, name), html("small", {}, description))));
}

async function showResult(address) {
  const key = address.get("result"), name = address.get("name") ?? "model.tflite";
  const path = `v1/results/${encodeURIComponent(key)}`, stem = name.replace(/\.\w+$/, "");
  byId("result-report").replaceChildren(html("p", {}, "Fetching the result…"));
  const page = await (await call(`${path}/diff?format=html`).finally(() => byId("result-report").replaceChildren())).text();
  const report = showReport(byId("result-report"), page);
  const button = (label, action, style = "") => Object.assign(html("button", { type: "button", class: style }, label), {
    onclick: (event) => reporting("view-error", () => action(event.target)),
  });
  const downloads = JSON.parse(report.dataset.downloads).map(({ label, query, suffix }, index) =>
    button(label, async () => save(await (await call(`${path}/model${query}`)).blob(), `${stem}.optimized${suffix}`), index ? "" : "primary"));
  const copy = async (pressed) => {
    if (!navigator.clipboard) throw new Error("The browser allows copying only over https. Copy the address bar instead.");
    await navigator.clipboard.writeText(location.href);
    pressed.textContent = "Copied";
  };
  const curl = chosen.curlLines.get(key);
  report.querySelector("[data-subject]").prepend(`${name} `);
  report.querySelector(".tiles").after(
    html("div", { class: "row spaced" }, ...downloads,
      button("Save this report", () => save(new Blob([page], { type: "text/html" }), `${stem}.html`)),
      button("Copy link", copy)),
    ...(curl ? [html("pre", { id: "curl", "aria-label": "The same with curl" }, curl)] : []));
  report.querySelector("h1").focus({ preventScroll: true });
  scrollTo(0, 0);
}

async function showRules() {
  const [rules, targets] = await Promise.all([callForJson("v1/rules"), callForJson("v1/targets")]);
  const cells = (name, ...rest) => html("tr", {}, html("th", {}, html("code", {}, name)), ...rest.map((text) => html("td", {}, text)));
  byId("target-rows").replaceChildren(...targets.map((target) => cells(target.name, target.description, counted(target.rules.length, "rule"))));
  byId("rule-target").replaceChildren(new Option("any target", ""), ...targets.map(({ name }) => new Option(name)));
  const list = () => {
    const words = byId("rule-words").value.trim().toLowerCase(), target = byId("rule-target").value;
    const found = rules.filter((rule) =>
      `${rule.name} ${rule.family} ${rule.sentence}`.toLowerCase().includes(words) && (!target || rule.targets.includes(target)));
    byId("rule-count").textContent = counted(found.length, "rule");
    byId("rule-list").replaceChildren(...[...Map.groupBy(found, (rule) => rule.family)].flatMap(([family, members]) => [
      html("h3", {}, family),
      html("ul", {}, ...members.map((rule) =>
        html("li", {}, html("code", {}, html("b", {}, rule.name)), ` ${rule.sentence} `, html("small", {}, rule.targets.join(", "))))),
    ]));
  };
  byId("rule-words").oninput = byId("rule-target").onchange = list;
  list();
}

byId("compare-form").onsubmit = async (event) => {
  event.preventDefault();
  const files = { before: byId("before").files[0], after: byId("after").files[0] }, path = "v1/diff?format=html";
  byId("compare-report").replaceChildren(html("p", {}, "Comparing…"));
  await reporting("compare-error", async () => {
    const answer = call(path, { method: "POST", body: formOf(files) }).finally(() => byId("compare-report").replaceChildren());
    const report = showReport(byId("compare-report"), await (await answer).text());
    report.querySelector(".tiles").after(html("pre", {}, curlLine(path, files, "diff.html")));
    report.querySelector("h1").focus();
  });
};

const VIEWS = { result: showResult, compare: () => {}, rules: showRules, optimize: showTargets };

function route() {
  const address = new URLSearchParams(location.hash.slice(1));
  const view = Object.keys(VIEWS).find((name) => address.has(name)) ?? "optimize";
  for (const name of Object.keys(VIEWS)) byId(`${name}-view`).hidden = name !== view;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${view}` ? "page" : null;
  return reporting("view-error", () => VIEWS[view](address));
}

addEventListener("hashchange", route);
route();
