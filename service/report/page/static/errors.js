"use strict";
// The API's errors in the page's words, where the reader is looking.

const LABELS = JSON.parse(byId("job-form").dataset.labels);
const OWN_WORDS = {
  "upload-needed": "The server no longer has the files of this result. Choose the model again, and optimize it.",
  "not-found": "The server no longer has this job or result, or it belongs to another API key. Choose the model again, and optimize it.",
};

// An option is meant where it has a value or an underscore, or starts the message. Quoted text is the user's own.
function inPageWords(message) {
  return message.replace(/(?<!\w)'[^']*'|(?<![\w/-])([a-z][a-z\d_]*)\b(=[^\s;]*[^\s;,.]|=)?/g, (whole, name, given, at) => {
    if (!Object.hasOwn(LABELS, name ?? "") || !(given || name.includes("_") || at === 0)) return whole;
    const value = given?.slice(1), options = byId("job-form").elements[name]?.options ?? [];
    const text = [...options].find((option) => option.value === value)?.text ?? value;
    return `“${LABELS[name]}”${text && text !== "true" ? ` (${text})` : ""}`;
  }).replace("See /v1/rules", "See Rules").replace("; /docs lists them", "");
}

// Runs an action, and puts its error, if any, in the element with that id.
async function reporting(id, action) {
  byId(id).textContent = "";
  try {
    await action();
  } catch (error) {
    if (error.name === "AbortError") return;
    byId(id).textContent = OWN_WORDS[error.slug] ?? (error.slug ? inPageWords(error.message) : error.message);
    byId(id).scrollIntoView({ block: "nearest" });
  }
}
