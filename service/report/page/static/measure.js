// The measuring page: it fetches a result's kit, runs the trials, and reports them.

import { trial } from "./trial.js";

// Above this, the download may cost a phone's owner money, so it waits for a tap.
const UNASKED_BYTES = 50e6;
const LONGEST_LINE = 400, ROUNDS = 3, MOST_KEPT_BYTES = 400e6;
const bytesOf = (kit) => kit.models.reduce((sum, model) => sum + model.bytes, 0);
const byId = (id) => document.getElementById(id);
const given = new URLSearchParams(location.hash.slice(1));
const path = `v1/results/${encodeURIComponent(given.get("result"))}`;

async function call(below, options = {}) {
  const response = await fetch(`${path}/${below}`, { ...options, headers: headersWith(given.get("token")) }).catch(() => {
    throw new Error("The server does not answer. Check this device's network, and try again.");
  });
  if (response.ok) return response;
  if ([401, 404].includes(response.status)) throw new Error("This link has expired or is not whole. Open the result's page for a new one.");
  throw new Error((await response.json().catch(() => ({ detail: `The server answered ${response.status}.` }))).detail);
}

function say(stage, isBusy = true) {
  byId("stage").textContent = stage;
  byId("busy").hidden = !isBusy;
}

async function deviceName() {
  const { model, platform } = (await navigator.userAgentData?.getHighEntropyValues(["model"])) ?? {};
  return [model, platform].filter(Boolean).join(", ") || (navigator.userAgent.match(/\((.*?)\)/)?.[1] ?? "A browser");
}

function browserName() {
  const found = ["Edg", "Firefox", "Chrome", "Version"].map((name) => navigator.userAgent.match(`(${name})/(\\d+)`)).find(Boolean);
  return found ? `${{ Edg: "Edge", Version: "Safari" }[found[1]] ?? found[1]} ${found[2]}` : "a browser";
}

async function findGpu() {
  const adapter = await navigator.gpu?.requestAdapter({ powerPreference: "high-performance" });
  if (!isSecureContext) return { failure: "Browsers offer WebGPU only over HTTPS or on localhost, and this page came over plain HTTP." };
  if (!adapter) return { failure: navigator.gpu ? "WebGPU finds no GPU on this device." : "This browser has no WebGPU." };
  const { vendor, architecture, description } = adapter.info ?? {};
  return { name: [vendor, architecture, description].filter(Boolean).join(" ") || "one that gives no name" };
}

async function download(model) {
  const hashes = new Set([model, ...model.inputs, ...model.outputs].map((each) => each.sha256));
  return new Map(await Promise.all([...hashes].map(async (hash) => [hash, await (await call(`kit/${hash}?kind=browser`)).arrayBuffer()])));
}

function showTrial({ processor, model, failure, load_ms, latency_ms, fully_accelerated, error }) {
  const time = (milliseconds) => `${milliseconds.toLocaleString("en", { maximumSignificantDigits: 3 })} ms`;
  const cells = (...texts) => texts.map((text) => html("td", { class: "figure" }, text));
  const figures = failure ? [html("td", { colspan: 4 }, failure)]
    : cells(time(load_ms), time(latency_ms), { true: "yes", false: "no", null: "" }[fully_accelerated], error?.toPrecision(2) ?? "not finite");
  byId("trials").append(html("tr", {}, ...cells(processor.toUpperCase(), model), ...figures));
  byId("figures").hidden = false;
}

// A device's speed drifts as it warms up, so the two models take turns, and what the turns disagree by is noise.
function ofTurns(turns) {
  const failed = turns.find((turn) => turn.failure);
  if (failed) return { failure: failed.failure.slice(0, LONGEST_LINE).toWellFormed() };
  const sorted = (figure) => turns.map((turn) => turn[figure]).sort((a, b) => a - b);
  const median = (figure) => sorted(figure)[turns.length >> 1], times = sorted("latency_ms");
  const noise = Math.max(median("noise"), (times.at(-1) - times[0]) / 2 / median("latency_ms"));
  return { ...turns[0], load_ms: median("load_ms"), latency_ms: median("latency_ms"), noise, failure: null };
}

// A phone may not have room for two large models, so `filesOf` may fetch one again for each turn.
async function trialsOn(processor, models, obstacle, filesOf) {
  // Identical files are timed as one.
  const distinct = [...Map.groupBy(models, (model) => model.sha256 ?? model.model).values()];
  const turns = new Map(distinct.map((same) => [same, []]));
  for (let round = 0; round < ROUNDS; round++) {
    for (const same of round % 2 ? distinct.toReversed() : distinct) {
      const [model] = same, failure = model.failure ?? obstacle ?? turns.get(same).at(-1)?.failure;
      say(`Running the ${model.model} on the ${processor.toUpperCase()}, turn ${round + 1} of ${ROUNDS}…`);
      turns.get(same).push(failure ? { failure } : await trial(model, processor, await filesOf(model), round === 0)
        .catch((error) => ({ failure: `LiteRT.js cannot run it: ${error.message ?? "it did not load"}` })));
    }
  }
  return distinct.flatMap((same) => same.map(({ model }) => ({ model, processor, ...ofTurns(turns.get(same)) })));
}

async function measure(kit) {
  const gpu = await findGpu(), trials = [], awake = await navigator.wakeLock?.request().catch(() => null), kept = new Map();
  const filesOf = async (model) => {
    if (!kept.has(model) && bytesOf(kit) > MOST_KEPT_BYTES) kept.clear();
    if (!kept.has(model)) kept.set(model, await download(model));
    return kept.get(model);
  };
  byId("trials").replaceChildren();
  for (const processor of ["cpu", "gpu"]) {
    const found = await trialsOn(processor, kit.models, processor === "gpu" ? gpu.failure : null, filesOf);
    found.forEach(showTrial);
    trials.push(...found);
  }
  awake?.release();
  say("Sending the figures…");
  const body = JSON.stringify({
    device: byId("device").value.trim(),
    kind: "browser",
    runtime: `LiteRT.js ${document.querySelector("main").dataset.release} in ${browserName()}, with one CPU thread`,
    adapter: gpu.name ?? null,
    trials,
    notes: kit.notes.map((note) => note.slice(0, LONGEST_LINE).toWellFormed()),
  });
  await call("measurements", { method: "POST", body });
  if (trials.every((each) => each.failure)) throw new Error("Nothing ran on this device. The reasons are below, and on the result's page.");
  return "Done. These browser times are now on the result's page.";
}

// The action returns what to say when it is done.
async function working(action) {
  byId("error").textContent = "";
  byId("measure").disabled = true;
  try {
    say(await action(), false);
  } catch (error) {
    say("", false);
    byId("error").textContent = error.message;
  }
  byId("measure").disabled = false;
}

async function fetchKit() {
  say("The server prepares both models…");
  const kit = await (await call("kit?kind=browser")).json();
  byId("notes").replaceChildren(...kit.notes.map((note) => html("p", {}, note)));
  if (kit.models.every((model) => model.failure)) throw new Error(`Neither model can be measured. ${kit.models.at(-1).failure}`);
  return kit;
}

byId("measure-form").onsubmit = (event) => {
  event.preventDefault();
  localStorage.setItem("graphopt-device", byId("device").value);
  working(async () => measure(await fetchKit()));
};
addEventListener("hashchange", () => location.reload());

byId("name").textContent = given.get("name") ?? "";
byId("device").value = localStorage.getItem("graphopt-device") ?? (await deviceName()).slice(0, 120);
working(async () => {
  const kit = await fetchKit(), bytes = bytesOf(kit);
  return bytes > UNASKED_BYTES ? `The models are ${Math.round(bytes / 1e6)} MB. Press Measure to download and run them.` : measure(kit);
});
