// What each entry of the tab's history remembers, so that Back and a reload return to the same place.

const MOST_ENTRIES = 100;

/** Reads what `store` left in this tab. */
export const stored = (name) => JSON.parse(sessionStorage.getItem(name) ?? "null");

/** Keeps a value for as long as the tab lives. Returns false if the browser has no room for it. */
export function store(name, value) {
  try {
    sessionStorage.setItem(name, JSON.stringify(value));
    return true;
  } catch {
    // An older value would be worse than none.
    sessionStorage.removeItem(name);
    return false;
  }
}

let entry;

/** Returns what was saved for the current entry of the history, if it has been visited. */
export function enter() {
  entry = history.state?.entry ?? `${Date.now()}${Math.random()}`;
  history.replaceState({ entry }, "");
  return new Map(stored("places")).get(entry);
}

/** Saves a place for the entry that was last entered. */
export function leave(place) {
  if (!entry) return;
  const others = (stored("places") ?? []).filter(([name]) => name !== entry);
  store("places", [...others.slice(-MOST_ENTRIES), [entry, place]]);
}
