// Fetching a list that comes in pages.

import { action, call } from "./api.js";

/** Returns as many pages as `memory` says were asked for, and whether there are more. */
export async function pagesOf(name, given, memory) {
  const pages = [];
  let cursor;
  do {
    pages.push(await call(name, { ...given, cursor }));
    cursor = pages.at(-1).next_cursor;
  } while (cursor && pages.length < (memory.pages ?? 1));
  return {
    all: (key) => pages.flatMap((page) => page[key]),
    first: pages[0],
    hasMore: Boolean(cursor),
  };
}

/** A button that asks for one page more, and then has `draw` show them all. */
export function onePageMore(label, memory, draw) {
  function more() {
    memory.pages = (memory.pages ?? 1) + 1;
    return draw();
  }
  return action(label, more, "more");
}
