// Choosing the page for the address, and keeping it current.

import { showAccount, signInPage } from "./account.js";
import { action, call, only, Refusal, tell } from "./api.js";
import { el, fill } from "./dom.js";
import { draftsPage } from "./drafts.js";
import { effectPage } from "./effect.js";
import { focusIn, refocus } from "./focus.js";
import { unfolded } from "./folds.js";
import { historyPage } from "./history.js";
import { inboxPage } from "./inbox.js";
import { enter, leave } from "./place.js";
import { proposalPage } from "./proposal.js";
import { rollbackPage } from "./rollback.js";
import { runPage, timelinePage } from "./run.js";
import { runsPage } from "./runs.js";
import { statsPage } from "./stats.js";

const PULSE_MS = 1000;
const main = document.querySelector("main");
const NAMED = {
  inbox: inboxPage,
  drafts: draftsPage,
  runs: runsPage,
  stats: statsPage,
  rollback: rollbackPage,
  timeline: timelinePage,
  history: historyPage,
};
const BY_PREFIX = {
  r_: runPage,
  c_: timelinePage,
  e_: effectPage,
  d_: proposalPage,
  p_: proposalPage,
};

// A page keeps here, as JSON, what a redraw, Back or a reload must not lose. It may set `frozen` to
// a function that is called in place of a redraw when the ledger changes.
let memory = {};
/** While a page is arrived at: where it is to be scrolled to, and what is to have the focus. */
let arrival;
let drawn = 0;
let version;

const isSignedOut = (error) => error.code === "unauthorized";

async function draw() {
  const turn = ++drawn;
  const focused = focusIn(main);
  const [name, subject] = (location.hash.slice(2) || "inbox").split("/");
  const page = Object.hasOwn(NAMED, name)
    ? NAMED[name]
    : (BY_PREFIX[name.slice(0, 2)] ?? inboxPage);
  let content;
  try {
    content = await page(subject ?? name, memory);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    content = isSignedOut(error)
      ? signInPage()
      : [el("h1", "This cannot be shown"), el("p", error.message)];
  }
  if (turn !== drawn) return;
  const wanted = focusIn(main) ?? focused;
  main.replaceChildren(fill(document.createDocumentFragment(), content));
  document.title = `${main.querySelector("h1").textContent} · Counterfoil`;
  for (const each of document.querySelectorAll("header nav a"))
    each.ariaCurrent = each.hash === `#/${name}` ? "page" : null;
  if (!arrival) return wanted && refocus(main, wanted);
  if (arrival.scroll) await unfolded();
  if (turn !== drawn) return;
  scrollTo(0, arrival.scroll);
  refocus(main, arrival.focus);
  arrival = null;
}

const savePlace = () =>
  leave({ memory, ...(arrival ?? { scroll: scrollY, focus: focusIn(main) }) });

async function arrive() {
  const given = new URLSearchParams(location.hash.slice(1));
  if (given.has("token")) {
    // Out of the address first, so that no bookmark or screenshot keeps it.
    history.replaceState(null, "", `#/${given.get("id") ?? "inbox"}`);
    const session = await call("session", {}, given.get("token")).catch(() => null);
    if (session) localStorage.token = session.token;
  }
  ({ memory, ...arrival } = enter() ?? { memory: {}, scroll: 0 });
  await draw();
}

function showPauses(pauses) {
  const resume = (pause) =>
    only(
      "operator",
      action("Resume", () =>
        call("pause", { paused: false, run: pause.run, tool: pause.tool }).then(pulse),
      ),
      "Resuming",
    );
  const banners = pauses.map((pause) =>
    el("p.banner.warn", `Paused: ${pause.scope}. `, resume(pause)),
  );
  const shown = document.getElementById("pauses");
  if (shown.textContent !== banners.map((each) => each.textContent).join(""))
    shown.replaceChildren(...banners);
  document.getElementById("pause").hidden = pauses.some((pause) => !pause.run && !pause.tool);
}

async function pulse() {
  const now = await call("pulse").catch((error) => error);
  document.getElementById("offline").hidden = !(now instanceof Error) || isSignedOut(now);
  document.body.classList.toggle("signed-out", isSignedOut(now));
  if (isSignedOut(now) && !main.querySelector("[name=token]")) await draw();
  if (now instanceof Error) return;
  showAccount(now.you);
  for (const [subject, [value, max]] of Object.entries(now.progress)) {
    Object.assign(document.getElementById(`progress-${subject}`) ?? {}, { max, value });
  }
  if (now.version === version || document.querySelector("dialog, main [aria-busy]")) return;
  Object.assign(document.getElementById("waiting"), {
    textContent: now.waiting,
    hidden: !now.waiting,
  });
  showPauses(now.pauses);
  version = now.version;
  await (memory.frozen ? memory.frozen() : draw());
}

async function beat() {
  try {
    await pulse();
  } finally {
    setTimeout(beat, PULSE_MS);
  }
}

const pause = action("Pause all writes", () => call("pause", { paused: true }).then(pulse));
document
  .getElementById("pause")
  .replaceWith(only("operator", Object.assign(pause, { id: "pause" })));
addEventListener("hashchange", () => {
  savePlace();
  tell();
  arrive();
});
addEventListener("pagehide", savePlace);
history.scrollRestoration = "manual";
addEventListener("redraw", () => {
  memory.frozen = null;
  draw();
});
arrive().finally(beat);
