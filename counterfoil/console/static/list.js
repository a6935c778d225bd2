// A list of runs or drafts, newest first, that can be searched and narrowed to one status.

import { el, within, words } from "./dom.js";
import { rebuild } from "./focus.js";
import { onePageMore, pagesOf } from "./pages.js";

const TYPING_MS = 200;

/** `searches` has the label of each text field, by the argument that it gives. */
export const listPage =
  ({ name, title, statuses, searches = {}, row, none }) =>
  async (_, memory) => {
    const filter = within(memory, "filter");
    const results = el("div");
    let turn = 0;
    let typing;

    async function listed() {
      const given = Object.entries(filter)
        .map(([key, text]) => [key, text.trim()])
        .filter(([, text]) => text);
      try {
        const { all, hasMore } = await pagesOf(name, Object.fromEntries(given), memory);
        const rows = all(name);
        if (rows.length === 0)
          return el("p.empty", { role: "status" }, given.length > 0 ? `No ${name} match.` : none);
        return [
          el("ul.cards", rows.map(row)),
          hasMore && onePageMore(`Show older ${name}`, memory, refresh),
        ];
      } catch (error) {
        if (error.code !== "invalid_arguments") throw error;
        return el("p.banner.bad", { role: "alert" }, error.message);
      }
    }
    async function refresh() {
      const mine = ++turn;
      const content = await listed();
      if (mine === turn) rebuild(results, () => content);
    }
    function oninput({ target }) {
      filter[target.id] = target.value;
      memory.pages = 1;
      clearTimeout(typing);
      typing = setTimeout(refresh, TYPING_MS);
    }

    const field = ([id, label]) =>
      el(
        "label.field.grow",
        label,
        el("input", { type: "search", id, value: filter[id] ?? "", maxLength: 500, oninput }),
      );
    const options = ["", ...statuses.split(" ")].map((value) =>
      el("option", { value, selected: value === filter.status }, words(value) || "all"),
    );
    await refresh();
    // The fields are left alone, since someone may be typing in them.
    memory.frozen = refresh;
    return [
      el("h1", title),
      el(
        "search.actions",
        Object.entries(searches).map(field),
        el("label.field", "Status", el("select", { id: "status", oninput }, options)),
      ),
      results,
    ];
  };
