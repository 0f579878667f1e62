"use strict";
// The form: a model, a target and options in, a job out.

const chosen = { model: null, inputs: [], curlLines: new Map() };

function inputRow(name, tensor) {
  const [, element, sizes] = tensor.type.match(/^(\w+)\[(.*?)\]/);
  const fields = sizes.split(",").map((size, axis) => size === "?"
    ? html("input", { type: "number", min: 1, placeholder: "any", "aria-label": `${name}, dimension ${axis}` })
    : html("span", {}, size));
  chosen.inputs.push({ name, fields });
  const shape = fields.flatMap((field, axis) => (axis ? [" × ", field] : [field]));
  return html("tr", {}, html("th", {}, html("code", {}, name)), html("td", {}, element), html("td", {}, ...shape));
}

async function chooseModel(file) {
  Object.assign(chosen, { model: file, inputs: [] });
  byId("inputs").hidden = true;
  byId("start").disabled = false;
  byId("job-error").textContent = "";
  byId("model-facts").textContent = `Reading ${file.name}…`;
  await reporting("model-error", async () => {
    const answer = callForJson("v1/inspect?passes=dead_code", { method: "POST", body: file });
    const found = await answer.catch((error) => {
      if (chosen.model !== file) return;
      byId("model-facts").textContent = file.name;
      throw error;
    });
    if (chosen.model !== file) return;
    byId("model-facts").textContent = `${file.name}: ${counted(found.totals.ops, "op")}, ${counted(file.size, "byte")}.`;
    const signed = found.signatures.flatMap((signature) => Object.entries(signature.inputs));
    const inputs = new Map(signed.length ? signed : found.inputs.map((tensor) => [tensor.name, tensor]));
    byId("input-rows").replaceChildren(...[...inputs].map(([name, tensor]) => inputRow(name, tensor)));
    byId("inputs").hidden = !inputs.size;
  });
}

function query() {
  const given = [...new FormData(byId("job-form"))].filter(([, value]) => typeof value === "string" && value.trim());
  for (const { name, fields } of chosen.inputs.filter((input) => input.fields.some((field) => field.value))) {
    const sizes = fields.map((field) => field.value ?? field.textContent);
    if (sizes.includes("")) throw new Error(`Give every open size of the input ${name}, or none.`);
    given.push(["shape", `${name}:${sizes.join("x")}`]);
  }
  return new URLSearchParams(given).toString().replaceAll("%3A", ":");
}

async function optimize() {
  const more = [...byId("job-form").querySelectorAll("[data-file]")].filter((input) => input.files.length);
  const files = { model: chosen.model, ...Object.fromEntries(more.map((input) => [input.dataset.file, input.files[0]])) };
  const options = query(), upload = new AbortController();
  byId("stage").textContent = "uploading";
  byId("cancel").onclick = () => upload.abort();
  const started = await callForJson(`v1/jobs?${options}`, { method: "POST", body: formOf(files), signal: upload.signal });
  byId("cancel").onclick = () => reporting("job-error", () => call(`v1/jobs/${started.id}`, { method: "DELETE" }));
  const job = await followJob(started, ({ stage, status }) => (byId("stage").textContent = stage ?? status));
  if (job.error) throw problemError(job.error);
  if (job.status === "cancelled") throw new Error("Cancelled. Nothing was changed.");
  const [{ key }] = job.results;
  chosen.curlLines.set(key, curlLine(`v1/optimize?${options}`, files, "optimized.tflite"));
  location.hash = new URLSearchParams({ result: key, name: files.model.name });
}

byId("job-form").onsubmit = async (event) => {
  event.preventDefault();
  byId("progress").hidden = false;
  byId("start").disabled = true;
  byId("cancel").focus();
  await reporting("job-error", optimize);
  byId("progress").hidden = true;
  byId("start").disabled = false;
  byId("start").focus();
};

byId("model").onchange = ({ target }) => target.files.length && chooseModel(target.files[0]);

function putFile(input, file) {
  const transfer = new DataTransfer();
  transfer.items.add(file);
  input.files = transfer.files;
  input.dispatchEvent(new Event("change"));
}

byId("example").onclick = () => reporting("model-error", async () =>
  putFile(byId("model"), new File([await (await call("static/detector.tflite")).blob()], "detector.tflite")));

// A file dropped beside a box would otherwise replace the page.
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    const box = event.target.closest(".drop") ?? document.querySelector("section:not([hidden]) .drop");
    box?.classList.toggle("over", type === "dragover");
    if (box && type === "drop") putFile(box.querySelector("input"), event.dataTransfer.files[0]);
  });
}
