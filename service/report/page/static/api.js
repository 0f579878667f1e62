"use strict";
// Calls to the public API, with an API key where the server wants one.

const byId = (id) => document.getElementById(id);
const apiKey = () => sessionStorage.getItem("graphopt-key");
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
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

// Its message is for people, and its `slug` is the problem's name.
const problemError = ({ detail, type = "", status }) =>
  Object.assign(new Error(detail), { slug: type.split(":").at(-1), passes: [429, 502, 503, 504].includes(status) });

// A browser refuses to send a file that changed after it was chosen, and tells that as a network error.
async function whyNotSent(body) {
  for (const file of body instanceof FormData ? body.values() : body instanceof File ? [body] : []) {
    const changed = await file.slice(0, 1).arrayBuffer().then(() => false, () => true);
    if (changed) return new Error(`${file.name} has changed or moved since you chose it. Choose it again.`);
  }
  return problemError({ detail: "The server does not answer. Check that it runs, and try again.", status: 503 });
}

// A shared link's `token` stands in for the key.
async function call(path, { token, ...options } = {}) {
  for (;;) {
    const key = token ?? apiKey();
    const response = await fetch(path, { ...options, headers: headersWith(key) }).catch(async (error) => {
      throw error.name === "AbortError" ? error : await whyNotSent(options.body);
    });
    if (response.ok) return response;
    const { status } = response;
    if (status !== 401) throw problemError(await response.json().catch(() => ({ detail: `The server answered ${status}.`, status })));
    if (token) throw new Error("This link is not whole, or the key that shared it was removed. Ask for a new one.");
    if (key === apiKey()) await askForKey();
  }
}

const callForJson = async (path, options) => (await call(path, options)).json();

function formOf(files) {
  const form = new FormData();
  for (const [name, file] of Object.entries(files)) form.append(name, file);
  return form;
}

// `files` has each field's file name. The answer only gets its own name once it is whole and no error.
function curlLine(path, files, output) {
  const quoted = (text) => (/^[\w@=./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
  // Between double quotes, curl takes a comma or a semicolon as part of the name. "./" keeps "-" from meaning stdin.
  const named = (name) => (/^\w[\w.-]*$/.test(name) ? name : `"./${name.replace(/["\\]/g, "\\$&")}"`);
  const fields = Object.entries(files).map(([field, name]) => `-F ${quoted(`${field}=@${named(name)}`)}`);
  const key = apiKey() ? ['-H "Authorization: Bearer $GRAPHOPT_API_KEY"'] : [];
  const finish = ["-o answer.tmp && mv answer.tmp", quoted(/^\w/.test(output) ? output : `./${output}`)];
  return ["curl --fail-with-body", ...key, ...fields, quoted(new URL(path, location).href), ...finish].join(" ");
}

function save(blob, name) {
  const link = html("a", { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

function showReport(container, page) {
  const report = reportIn(page);
  container.replaceChildren(report);
  bindReport(report);
  return report;
}

const reportIn = (page) => new DOMParser().parseFromString(page.slice(page.indexOf("<body")), "text/html").querySelector(".report");
