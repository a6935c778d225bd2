// The list of runs.

import { badge, el, link, origin, when, words } from "./dom.js";
import { listPage } from "./list.js";

export const tally = (totals) =>
  Object.entries(totals)
    .map(([state, n]) => `${n.toLocaleString()} ${words(state)}`)
    .join(", ") || "no effects";

const row = (run) =>
  el(
    "li",
    el(
      "div.grow",
      el("div.lead", link(run.run, run.goal)),
      el("div.muted", when(run.started_at), " · ", tally(run.totals), origin(run)),
    ),
    badge(run.status),
  );

export const runsPage = listPage({
  name: "runs",
  title: "Runs",
  statuses: "active paused needs_attention failed abandoned completed recovered partly_recovered",
  searches: { search: "Words", path: "File or folder", project: "Project" },
  row,
  none: "No runs yet. One begins with an agent's first write.",
});
