// All that waits, and what for.

import { call } from "./api.js";
import { el, link, origin, said, section, stretches, within } from "./dom.js";
import { settling } from "./resolve.js";
import { allowing, reasonOf } from "./waits.js";

const GROUPS = {
  approval: "Waiting for your approval",
  unknown: "Not known whether it happened",
  unfinished: "Approved or begun, and not finished",
  attention: "Runs that need attention",
  scheduled: "Scheduled, and can still be stopped",
};

function card(each) {
  const isRun = each.id === each.run;
  return el(
    "li",
    { id: `waiting-${each.id}` },
    el(
      "div.grow",
      el("div.lead", link(each.id, each.summary)),
      el("div.reason", reasonOf(each.waits)),
      el(
        "div.muted.small",
        "By ",
        said(each.agent),
        !isRun && [" · ", said(each.goal)],
        origin(each),
      ),
      allowing(each.allow_with),
    ),
    el(
      "div.actions",
      each.group === "unknown"
        ? settling({ effect: each.id })
        : el("a.button", { href: `#/${each.id}` }, isRun ? "Open" : "Review"),
    ),
  );
}

export async function inboxPage(_, memory) {
  const inbox = await call("inbox");
  function group([name, title]) {
    const rows = inbox.waiting.filter((each) => each.group === name);
    const options = { size: 50, memory: within(memory, name) };
    return rows.length > 0 && section(title, stretches(el("ul.cards"), rows, card, options));
  }
  return [
    el("h1", "Inbox"),
    inbox.warnings.map((each) => el("p.banner.bad", each)),
    inbox.waiting.length
      ? Object.entries(GROUPS).map(group)
      : el("p.empty", "Nothing needs you. ", el("a", { href: "#/runs" }, "See the runs"), "."),
    el("p.muted.small", "Ledger: ", said(inbox.ledger)),
  ];
}
