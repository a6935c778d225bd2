// The figures of `counterfoil stats`.

import { call } from "./api.js";
import { el } from "./dom.js";

export async function statsPage() {
  const { figures } = await call("stats");
  const tile = (each) =>
    el(
      "li",
      el("div.muted", each.label),
      el("div.figure", each.text),
      "share" in each && el("progress", { value: each.share ?? 0, ariaLabel: each.label }),
      el("div.muted.small", each.basis),
    );
  return [
    el("h1", "Stats"),
    el("p.muted", "Counted over the whole ledger."),
    el("ul.tiles", figures.map(tile)),
  ];
}
