// Every recorded change to one file, across runs and through its moves.

import { call, redraw } from "./api.js";
import { fileChange, lineCounts } from "./changes.js";
import { badge, el, link, said, when } from "./dom.js";
import { fold } from "./folds.js";
import { onePageMore, pagesOf } from "./pages.js";

function eventRow(event, memory) {
  const { effect, location } = event;
  const head = el(
    "summary.line",
    { id: effect },
    when(event.at),
    el("span.grow", said(event.summary), el("div.muted.small", said(event.goal))),
    lineCounts(event),
    badge(event.state),
  );
  async function load() {
    const { files, others } = await call("changes", { target: effect, only: [location] });
    const named = async (file) => [
      files.length > 1 && el("strong", said(file.path)),
      await fileChange(effect, file),
    ];
    return [
      await Promise.all(files.map(named)),
      others.map((each) => each.withheld && el("p.muted", said(each.withheld))),
      el("div.actions", link(effect, "Open this effect"), link(event.run, "Open its run")),
    ];
  }
  return el("li", fold(head, load, memory, { version: event.state }));
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

export async function historyPage(subject, memory) {
  const path = decoded(subject);
  const { all, hasMore } = await pagesOf("history", { path }, memory);
  const events = all("effects");
  const name = events.find((each) => each.location === path)?.path ?? path;
  return [
    el("p.crumbs", "Latest first. Changes that Counterfoil did not see are not listed."),
    el("h1", "History of ", said(name)),
    events.length > 0
      ? el(
          "ol.timeline",
          events.map((each) => eventRow(each, memory)),
        )
      : el("p.empty", "No change to it is recorded."),
    hasMore && onePageMore("Show older changes", memory, redraw),
  ];
}
