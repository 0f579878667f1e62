"use strict";
// Calls to the public API, with an API key where the server wants one.

const byId = (id) => document.getElementById(id);
const apiKey = () => sessionStorage.getItem("graphopt-key");
let keyGiven = null;

function askForKey() {
  byId("key-error").textContent = apiKey() ? "That API key is not known." : "";
  byId("key-form").hidden = false;
  byId("key").focus();
  keyGiven ??= new Promise((resolve) => {
    byId("key-form").onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem("graphopt-key", byId("key").value.trim());
      byId("key-form").hidden = true;
      keyGiven = null;
      resolve();
    };
  });
  return keyGiven;
}

// Throws an Error whose message is for people, and whose `slug` is the problem's name.
async function call(path, options = {}) {
  for (;;) {
    const key = apiKey();
    const response = await fetch(path, { ...options, headers: key ? { Authorization: `Bearer ${key}` } : {} }).catch((error) => {
      throw error.name === "AbortError" ? error : new Error("The server does not answer. Check that it runs, and try again.");
    });
    if (response.ok) return response;
    if (response.status !== 401) {
      throw problemError(await response.json().catch(() => ({ detail: `The server answered ${response.status}.` })));
    }
    if (key === apiKey()) await askForKey();
  }
}

const problemError = ({ detail, type = "" }) => Object.assign(new Error(detail), { slug: type.split(":").at(-1) });
const callForJson = async (path, options) => (await call(path, options)).json();

function formOf(files) {
  const form = new FormData();
  for (const [name, file] of Object.entries(files)) form.append(name, file);
  return form;
}

// EventSource cannot send a key, so the stream is read by hand. It is asked for again if it ends early.
async function followJob(job, onChange) {
  while (["queued", "running"].includes(job.status)) {
    onChange(job);
    const reader = (await call(`v1/jobs/${job.id}/events`)).body.pipeThrough(new TextDecoderStream()).getReader();
    const read = () => reader.read().catch(() => ({ done: true }));
    for (let rest = "", part = await read(); !part.done; part = await read()) {
      const lines = (rest + part.value).split("\n");
      rest = lines.pop();
      for (const line of lines.filter((each) => each.startsWith("data:"))) onChange((job = JSON.parse(line.slice(5))));
    }
  }
  return job;
}

function curlLine(path, files, output) {
  const quoted = (text) => (/^[\w@=./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
  // Between double quotes, curl takes a comma or a semicolon as part of the name. "./" keeps "-" from meaning stdin.
  const named = ({ name }) => (/^\w[\w.-]*$/.test(name) ? name : `"./${name.replace(/["\\]/g, "\\$&")}"`);
  const fields = Object.entries(files).map(([field, file]) => `-F ${quoted(`${field}=@${named(file)}`)}`);
  const key = apiKey() ? ['-H "Authorization: Bearer $GRAPHOPT_API_KEY"'] : [];
  return ["curl --fail-with-body", ...key, ...fields, quoted(new URL(path, location).href), "-o", quoted(output)].join(" ");
}

function save(blob, name) {
  const link = html("a", { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

// Runs an action, and puts its error, if any, in the element with that id.
async function reporting(id, action) {
  byId(id).textContent = "";
  try {
    await action();
  } catch (error) {
    if (error.name !== "AbortError") byId(id).textContent = error.message;
  }
}

function showReport(container, page) {
  const report = new DOMParser().parseFromString(page.slice(page.indexOf("<body")), "text/html").querySelector(".report");
  container.replaceChildren(report);
  bindReport(report);
  return report;
}
