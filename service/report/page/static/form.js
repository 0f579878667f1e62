"use strict";
// The forms. Their whole state is `draft` and the values of their controls; `render` derives all else from that.

const form = byId("job-form");
const draft = {
  files: new Map(), // The file in each slot: model, samples, profile, recipe, before, after.
  more: [], // Further models that were dropped with it. Each gets a job of its own, with the same options.
  sent: new Set(), // The options of the jobs for these files that have not ended.
  inputs: [], // The model's, each with its sizes and a field for each.
  reading: new AbortController(), // Ends the inspection of a model that is no longer the chosen one.
};
// Files that cannot be inspected, by how that error begins, and can still be optimized.
const ONLY_OPTIMIZED = {
  "The file is a bundle": "A bundle. Each of its models will be optimized.",
  "The file is tf-dialect MLIR": "tf-dialect MLIR, on which TensorFlow's passes will run.",
};
const SLOTS_BY_SUFFIX = { npy: "samples", npz: "samples", toml: "profile", json: "recipe" };
const slotsIn = (root) => [...root.querySelectorAll("[data-slot]")].map((slot) => slot.dataset.slot);
const filesIn = (root) => Object.fromEntries(slotsIn(root).filter((slot) => draft.files.has(slot)).map((slot) => [slot, draft.files.get(slot)]));
const setOptions = () => [...form.querySelectorAll("[name]:enabled:not([name=target])")]
  .filter((control) => (control.type === "checkbox" ? control.checked : control.value.trim()));
const unset = (control) => (control.type === "checkbox" ? (control.checked = false) : (control.value = ""));

function render() {
  for (const slot of document.querySelectorAll("[data-slot]")) {
    const file = draft.files.get(slot.dataset.slot);
    slot.querySelector("[data-chosen]").textContent = file?.name ?? "";
    slot.querySelector("[data-remove]").hidden = !file;
  }
  byId("quantizing").hidden = byId("quantizing").disabled = !form.elements.quantize.value;
  for (const side of ["input", "output"]) byId(`${side}s`).hidden = !byId(`${side}-rows`).children.length;
  byId("start").disabled = !draft.files.has("model") || draft.sent.has(JSON.stringify(draftOptions()));
  byId("compare").disabled = !(draft.files.has("before") && draft.files.has("after"));
  const chip = (text, remove) => button(`${text} ×`, () => (remove(), render()), { class: "chip", "aria-label": `Remove ${text}` });
  const shown = (control) => (control.type === "checkbox" ? "" : `: ${control.selectedOptions?.[0].text ?? control.value}`);
  byId("in-force").replaceChildren(
    ...setOptions().map((control) => chip((control.ariaLabel ?? LABELS[control.name]) + shown(control), () => unset(control))),
    ...Object.entries(filesIn(form)).filter(([slot]) => slot !== "model")
      .map(([slot, file]) => chip(`${LABELS[slot]}: ${file.name}`, () => choose(slot, null))),
    ...draft.more.map((file) => chip(`Also optimize ${file.name}`, () => (draft.more = draft.more.filter((each) => each !== file)))));
}

// `file` is null to empty the slot. What was set for one model says nothing of another, so it goes with it.
function choose(slot, file) {
  draft.sent = new Set();
  if (slot === "model" && draft.files.has(slot)) {
    draft.more = [];
    setOptions().forEach(unset);
    for (const other of slotsIn(form)) draft.files.delete(other);
  }
  if (file) draft.files.set(slot, file);
  else draft.files.delete(slot);
  if (slot === "model") reporting("model-error", () => readModel(file));
  render();
}

async function readModel(file) {
  draft.reading.abort();
  Object.assign(draft, { inputs: [], reading: new AbortController() });
  for (const id of ["input-rows", "output-rows", "cuts", "job-error", "model-facts"]) byId(id).replaceChildren();
  if (!file) return;
  // The last job stays in the list, and no longer takes the page to its result.
  if (address().has("job")) location.hash = "optimize";
  byId("model-facts").textContent = "Reading it. You need not wait for that.";
  const found = await callForJson("v1/inspect?passes=dead_code", { method: "POST", body: file, signal: draft.reading.signal })
    .catch((error) => {
      const fact = Object.entries(ONLY_OPTIMIZED).find(([words]) => error.message.startsWith(words))?.[1];
      if (error.name !== "AbortError") byId("model-facts").textContent = fact ?? "";
      if (!fact) throw error;
    });
  if (!found) return;
  byId("model-facts").textContent = `${counted(found.totals.ops, "op")}, ${counted(file.size, "byte")}.`;
  const named = (side) => {
    const signed = found.signatures.flatMap((signature) => Object.entries(signature[side]));
    return [...new Map(signed.length ? signed : found[side].map((tensor) => [tensor.name, tensor]))];
  };
  byId("input-rows").replaceChildren(...named("inputs").map(inputRow));
  const aboutCut = ({ tensors, work_before }) => `${tensors.map(({ type }) => type).join(", ")}, after ${Math.round(100 * work_before)}% of the work`;
  byId("cuts").replaceChildren(...found.cuts.map((cut) => new Option(aboutCut(cut), cut.option)));
  byId("output-rows").replaceChildren(...named("outputs").map(outputRow));
  render();
}

function typeOf(tensor) {
  const [, element, sizes = ""] = tensor.type.match(/^(\w+)(?:\[(.*?)\])?/);
  return { element, sizes: sizes.split(",").filter(Boolean) };
}

const tensorRow = (name, element, ...cells) =>
  html("tr", {}, html("th", {}, html("code", {}, name)), html("td", {}, element), ...cells.map((cell) => html("td", { class: "figure" }, ...cell)));

function inputRow([name, tensor]) {
  const { element, sizes } = typeOf(tensor);
  const fields = sizes.map((size, axis) => html("input", {
    type: "text", class: "size", inputmode: "numeric", pattern: " *([1-9][0-9]*|[?]) *", title: "A number, or ? for any size",
    placeholder: size === "?" ? "any" : size, "aria-label": `${name}, dimension ${axis}`,
  }));
  draft.inputs.push({ name, sizes, fields });
  return tensorRow(name, element, fields.flatMap((field, axis) => (axis ? [" × ", field] : [field])));
}

function outputRow([name, tensor], _, all) {
  const { element, sizes } = typeOf(tensor), isSequence = sizes.length === 3 && sizes[1] !== "1";
  const choices = [
    ["", "All of it"],
    ...(isSequence ? [[`take=${name}[:,-1:]`, "Only the last position"], [`take=${name}[:,:1]`, "Only the first position"]] : []),
    ...(isSequence ? [[`pool=${name}:mean`, "The mean of the positions"]] : []),
    ...(all.length > 1 ? [[`drop=${name}`, "Leave it out"]] : []),
  ];
  const select = html("select", { name: "output", "aria-label": `Output ${name}` }, ...choices.map(([value, text]) => new Option(text, value)));
  return tensorRow(name, element, [sizes.join(" × ")], choices.length > 1 ? [select] : []);
}

// "take=logits[:,-1:]" as a name and a value.
const asPair = (option) => option.match(/^(\w+)=(.*)$/s).slice(1);

function draftOptions() {
  const given = setOptions().map(({ name, value }) => (name === "output" ? asPair(value) : [name, value.trim()]));
  for (const { name, sizes, fields } of draft.inputs.filter((input) => input.fields.some((field) => field.value))) {
    given.push(["shape", `${name}:${fields.map((field, axis) => field.value.trim() || sizes[axis]).join("x")}`]);
  }
  return [["target", new FormData(form).get("target") ?? "cpu"], ...given];
}

form.oninput = render;
form.onsubmit = (event) => {
  event.preventDefault();
  reporting("job-error", async () => {
    const files = filesIn(form), options = draftOptions(), { sent, more } = draft, request = JSON.stringify(options);
    sent.add(request);
    render();
    const starting = Promise.all([files.model, ...more].map((model) => startJob(model.name, options, { ...files, model })));
    starting.then((jobs) => Promise.allSettled(jobs.map(({ id }) => endOfJob(id))), () => {}).then(() => (sent.delete(request), render()));
    const [job] = await starting;
    if (!more.length && draft.files.get("model") === files.model && !byId("optimize-view").hidden) location.hash = `job=${job.id}`;
  });
};
// An answer from the cache can come between the two clicks of a double click.
byId("start").onclick = (event) => event.detail < 2;

// Each file goes where its name says, and the model first, since a new model clears the rest.
function drop(slot, files) {
  if (["before", "after"].includes(slot) && files.length > 1) {
    files.slice(0, 2).forEach((file, index) => choose(["before", "after"][index], file));
    return files.slice(2);
  }
  const slotOf = (file) => (slot === "model" || files.length > 1) && slotsIn(form).includes(slot)
    ? SLOTS_BY_SUFFIX[file.name.split(".").at(-1).toLowerCase()] ?? "model" : slot;
  const { model: [model, ...more] = [], ...others } = Object.groupBy(files, slotOf);
  if (model) {
    choose("model", model);
    draft.more = more;
  }
  for (const [other, [file]] of Object.entries(others)) choose(other, file);
  render();
  return Object.values(others).flatMap((same) => same.slice(1));
}

for (const slot of document.querySelectorAll("[data-slot]")) {
  slot.querySelector("[data-remove]").onclick = () => choose(slot.dataset.slot, null);
  slot.querySelector("input").onchange = ({ target }) => {
    if (target.files.length) choose(slot.dataset.slot, target.files[0]);
    // An input that still held the file would not notice that it is chosen again.
    target.value = "";
  };
}

byId("example").onclick = () => reporting("model-error", async () =>
  choose("model", new File([await (await call("static/decoder.tflite")).blob()], "decoder.tflite")));

// A file dropped beside a slot would otherwise replace the page.
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    const slot = event.target.closest("[data-slot]") ?? document.querySelector("section:not([hidden]) [data-slot]");
    slot?.classList.toggle("over", type === "dragover");
    if (!slot || type !== "drop") return;
    reporting("view-error", () => {
      const unused = drop(slot.dataset.slot, [...event.dataTransfer.files]);
      if (unused.length) throw new Error(`Each field takes one file, so these were left out: ${unused.map(({ name }) => name).join(", ")}.`);
    });
  });
}
