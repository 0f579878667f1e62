"use strict";
// The page's views, chosen by the address after "#". Each gets a signal that ends its work when the address changes.

const address = () => new URLSearchParams(location.hash.slice(1));

async function showForm(given, signal) {
  if (!byId("targets").children.length) {
    const targets = await callForJson("v1/targets", { signal });
    byId("targets").replaceChildren(...targets.map(({ name, description }, index) => html("label", { class: "field" },
      html("input", { type: "radio", name: "target", value: name, ...(index ? {} : { checked: "" }) }),
      " ", html("b", {}, name), html("small", {}, description.replaceAll("`", "")))));
  }
  const showRunning = () => (jobRows.get(given.get("job"))?.element ?? byId("jobs").querySelector(".active"))?.scrollIntoView({ block: "nearest" });
  const listing = listJobs().then(() => signal.aborted || showRunning());
  await Promise.all([listing, given.has("job") && reporting("job-error", () => awaitJob(given.get("job"), signal))]);
}

async function awaitJob(id, signal) {
  const job = await endOfJob(id).finally(() => signal.throwIfAborted());
  requireSuccess(job);
  if (job.results.length) location.replace(resultAddress(job, job.results[0]));
}

const inWords = (text) => text.toLowerCase().replace(/[^a-z\d]+/g, " ").trim();

async function showRules(_, signal) {
  const [rules, targets] = await Promise.all([callForJson("v1/rules", { signal }), callForJson("v1/targets", { signal })]);
  const cells = (name, ...rest) => html("tr", {}, html("th", {}, html("code", {}, name)), ...rest.map((text) => html("td", {}, text)));
  byId("target-rows").replaceChildren(...targets.map((target) => cells(target.name, target.description, counted(target.rules.length, "rule"))));
  byId("rule-target").replaceChildren(new Option("any target", ""), ...targets.map(({ name }) => new Option(name)));
  const list = () => {
    const words = inWords(byId("rule-words").value).split(" "), target = byId("rule-target").value;
    const textOf = (rule) => inWords([rule.name, rule.family, rule.sentence, ...rule.ops].join(" "));
    const found = rules.filter((rule) => words.every((word) => textOf(rule).includes(word)) && (!target || rule.targets.includes(target)));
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

let comparing = new AbortController();

byId("compare-form").onsubmit = (event) => {
  event.preventDefault();
  comparing.abort();
  comparing = new AbortController();
  const files = filesIn(event.target), path = "v1/diff?format=html", waiting = html("p", {}, "Comparing…");
  byId("compare-report").replaceChildren(waiting);
  reporting("compare-error", async () => {
    const answer = await call(path, { method: "POST", body: formOf(files), signal: comparing.signal }).finally(() => waiting.remove());
    const report = showReport(byId("compare-report"), await answer.text());
    const names = { before: files.before.name, after: files.after.name };
    report.querySelector("[data-subject]").textContent = `${names.before} against ${names.after}`;
    report.querySelector(".tiles").after(html("pre", {}, curlLine(path, names, "diff.html")));
    report.querySelector("h1").focus();
  });
};

const showResult = (given, signal) => new ResultView(given.get("result"), given.get("name") ?? "model.tflite", given.get("token"), signal).show();
const VIEWS = { result: showResult, compare: () => {}, rules: showRules, optimize: showForm };
let visit = new AbortController();

function route() {
  visit.abort();
  visit = new AbortController();
  const given = address(), view = Object.keys(VIEWS).find((name) => given.has(name)) ?? "optimize";
  for (const name of Object.keys(VIEWS)) byId(`${name}-view`).hidden = name !== view;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${view}` ? "page" : null;
  document.title = [given.get("name"), "graphopt"].filter(Boolean).join(" · ");
  return reporting("view-error", () => VIEWS[view](given, visit.signal));
}

// The browser would put the page back where it was, and so hide a running job.
history.scrollRestoration = "manual";
addEventListener("hashchange", route);
render();
route();
