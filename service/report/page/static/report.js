"use strict";
// Brings a rendered report to life, in a file of its own or inside the page.

function bindReport(report) {
  const source = report.querySelector("[data-diff]");
  if (!source) return;
  const diff = JSON.parse(source.textContent);
  const byRule = Map.groupBy(diff.changes, (change) => change.rule ?? "");
  for (const details of report.querySelectorAll("[data-rule]")) bindRule(details, byRule.get(details.dataset.rule));
  report.querySelector("[data-rule]")?.setAttribute("open", "");
  for (const point of report.querySelectorAll("[data-point]")) {
    point.onclick = () => report.querySelector(`[data-row="${point.dataset.point}"]`).focus();
  }
  const whole = report.querySelector("[data-whole]");
  // The answer is painted first.
  if (whole) setTimeout(() => whole.isConnected && linkToGraph(report, new WholeGraph(whole, diff, JSON.parse(whole.dataset.whole))));
}

function linkToGraph(report, graph) {
  for (const link of report.querySelectorAll("[data-show-nodes]")) {
    link.onclick = () => graph.goToNextOfResult((node) => JSON.parse(link.dataset.showNodes).includes(node.id));
  }
}

document.querySelectorAll(".report").forEach(bindReport);
