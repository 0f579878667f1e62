"use strict";
// Brings a rendered report to life, in a file of its own or inside the page.

function bindReport(report) {
  const source = report.querySelector("[data-diff]");
  if (!source) return;
  const diff = JSON.parse(source.textContent);
  const byRule = Map.groupBy(diff.changes, (change) => change.rule ?? "");
  for (const details of report.querySelectorAll("[data-rule]")) bindRule(details, byRule.get(details.dataset.rule));
  report.querySelector("[data-rule]")?.setAttribute("open", "");
  const whole = report.querySelector("[data-whole]");
  // The answer is painted first.
  if (whole) setTimeout(() => whole.isConnected && new WholeGraph(whole, diff));
}

document.querySelectorAll(".report").forEach(bindReport);
