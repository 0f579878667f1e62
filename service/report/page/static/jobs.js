"use strict";
// Jobs: starting them, the list of recent ones, and following each to its end through any outage.

const MOST_LISTED = 10, QUICKEST_POLL = 50, SLOWEST_POLL = 1000;
const jobRows = new Map(), jobEnds = new Map();
const isActive = (job) => ["queued", "running"].includes(job.status);
const resultAddress = (job, { key, name }) => `#${new URLSearchParams({ result: key, name: job.name ?? name })}`;

function jobRow(name) {
  const parts = { about: html("small"), stage: html("output"), links: html("span", { class: "row" }), cancel: button("Cancel", null, { "aria-label": `Cancel ${name}` }) };
  byId("recent").hidden = false;
  return { ...parts, element: html("li", { class: "row" }, html("b", {}, name), parts.about, parts.stage, parts.cancel, parts.links) };
}

function stageOf({ status, stage, place }) {
  if (status === "queued" && place) return place === 1 ? "queued, next in line" : `queued, number ${place} in line`;
  return stage ?? status;
}

function showJob(job) {
  if (!jobRows.has(job.id)) jobRows.set(job.id, jobRow(job.name ?? `A job from ${job.kind === "optimize" ? "the API" : job.kind}`));
  const { element, about, stage, cancel, links } = jobRows.get(job.id);
  element.dataset.created = Date.parse(job.created_at);
  if (!element.isConnected) {
    byId("jobs").insertBefore(element, [...byId("jobs").children].find((other) => +other.dataset.created < element.dataset.created) ?? null);
  }
  element.classList.toggle("active", isActive(job));
  const options = Object.entries(job.options).map(([name, value]) => (value === true ? LABELS[name] : `${LABELS[name]}: ${value}`));
  about.textContent = [new Date(job.created_at).toLocaleString([], { dateStyle: "short", timeStyle: "medium" }), ...options].join(" · ");
  stage.textContent = stageOf(job);
  cancel.hidden = !isActive(job);
  cancel.onclick = () => reporting("job-error", async () => showJob(await callForJson(`v1/jobs/${job.id}`, { method: "DELETE" })));
  links.replaceChildren(
    ...job.results.map((result) => html("a", { href: resultAddress(job, result) }, `Result for ${result.target}`)),
    ...(job.error ? [html("a", { href: `#job=${job.id}` }, "Why")] : []));
}

// Asking again needs nothing to survive a restart of the server, and holds none of the browser's few connections.
async function pollJob(id) {
  for (let wait = QUICKEST_POLL; ; wait = Math.min(wait * 1.3, SLOWEST_POLL)) {
    try {
      const job = await callForJson(`v1/jobs/${encodeURIComponent(id)}`);
      showJob(job);
      if (!isActive(job)) return job;
    } catch (error) {
      if (jobRows.has(id)) jobRows.get(id).stage.textContent = error.passes ? "The server does not answer. Reconnecting…" : "lost";
      if (!error.passes) throw error;
    }
    await pause(wait);
  }
}

function endOfJob(id) {
  if (!jobEnds.has(id)) jobEnds.set(id, pollJob(id));
  return jobEnds.get(id);
}

function requireSuccess(job) {
  if (job.error) throw problemError(job.error);
  if (job.status === "cancelled") throw new Error("Cancelled. Nothing was changed.");
  return job;
}

// A job that is only listed shows its end in its row.
function listJob(job) {
  showJob(job);
  if (isActive(job)) endOfJob(job.id).catch(() => {});
}

async function listJobs() {
  const queries = [`limit=${MOST_LISTED}`, `status=running&limit=${MOST_LISTED}`];
  for (const query of queries) (await callForJson(`v1/jobs?${query}`)).jobs.forEach(listJob);
}

// `options` are pairs, among which may be the hashes of files that are not sent again.
async function startJob(name, options, files) {
  const row = jobRow(name), upload = new AbortController();
  row.stage.textContent = "uploading";
  row.cancel.onclick = () => upload.abort();
  row.element.classList.add("active");
  byId("jobs").prepend(row.element);
  row.element.scrollIntoView({ block: "nearest" });
  const path = `v1/jobs?${new URLSearchParams([...options, ["name", name]])}`;
  const body = Object.keys(files).length ? formOf(files) : null;
  const job = await callForJson(path, { method: "POST", body, signal: upload.signal }).finally(() => row.element.remove());
  // A full server answers from its cache without recording the job.
  if (!isActive(job)) jobEnds.set(job.id, Promise.resolve(job));
  listJob(job);
  return job;
}
