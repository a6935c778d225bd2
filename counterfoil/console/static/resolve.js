// Settling an effect: by evidence, or on a person's word.

import { action, call, only, redraw, tell } from "./api.js";
import { ask, el, Mistake, reasonField, said, when, words } from "./dom.js";

const VERDICTS = {
  applied: "It happened",
  absent: "It did not happen",
  fixed: "I have undone it by hand",
};
const DIGITS = /^[1-9]\d{0,14}$/;
const LATER = "I will add it later. Until then this cannot be undone";

const choice = (name, value, label, type = "radio") =>
  el("label.choice", el("input", { type, name, value, required: type === "radio" }), label);
const named = (needs) => needs.map((each) => each.path || "result").join(" and ");

function resultFields(needs) {
  const single = needs.filter((each) => each.path);
  const whole = el(
    "label.field",
    single.length ? "Or its whole result, as JSON" : "Its result, as JSON",
    !needs.length && ". You may leave it empty.",
    el("input", { name: "result", autocomplete: "off" }),
  );
  const field = ({ path }) =>
    el(
      "label.field",
      el("span", "Its ", el("code", path), ", which its undo needs"),
      el("input", { name: `result.${path}`, autocomplete: "off" }),
    );
  return [single.map(field), whole];
}

function resultOf(answer, needs) {
  let result;
  try {
    if (answer.result?.trim()) result = JSON.parse(answer.result);
  } catch {
    throw new Mistake('The result is not JSON, such as {"id": "ch_1"}.');
  }
  for (const { path, is_number } of needs) {
    const typed = answer[`result.${path}`]?.trim();
    if (!typed) continue;
    if (is_number && !Number.isFinite(Number(typed))) throw new Mistake(`Its ${path} is a number.`);
    const names = path.split(".");
    const last = names.pop();
    const within = (outer, name) => {
      if (!(Object.hasOwn(outer, name) && outer[name] instanceof Object)) outer[name] = {};
      return outer[name];
    };
    if (!(result instanceof Object)) result = {};
    names.reduce(within, result)[last] = (is_number ?? DIGITS.test(typed)) ? Number(typed) : typed;
  }
  return result;
}

const whereToLook = ({ summary, at, inquiry }) => [
  el("p", el("strong", said(summary))),
  inquiry && el("p.muted", said(inquiry.where), " It was sent at ", when(at), "."),
];

async function record(effect, verdict, reason, result) {
  const { state, undo_needs } = await call("resolve", { effect, verdict, reason, result });
  if (!undo_needs) return tell(`It is now ${words(state)}.`);
  tell(`It is now applied. It cannot be undone until you add its ${named(undo_needs)}.`, "warn");
}

export function resolving({ effect }, verdicts) {
  const resolve = action("Resolve…", async () => {
    const shown = await call("show", { id: effect });
    const needs = shown.inquiry?.undo_needs ?? [];
    const fields = [
      whereToLook(shown),
      verdicts.map((each) => choice("verdict", each, VERDICTS[each])),
      el(
        "div.if-applied",
        resultFields(needs),
        needs.length > 0 && choice("later", "yes", LATER, "checkbox"),
      ),
      reasonField("How do you know? It goes into the ledger."),
    ];
    async function submit(answer) {
      const result = answer.verdict === "applied" ? resultOf(answer, needs) : undefined;
      if (answer.verdict === "applied" && needs.length && result === undefined && !answer.later)
        throw new Mistake(`Give its ${named(needs)}, or tick that you will add it later.`);
      await record(effect, answer.verdict, answer.reason, result);
    }
    await ask("What happened?", fields, { verb: "Record", submit });
    redraw();
  });
  return Object.assign(resolve, { id: `resolve-${effect}` });
}

/** For an effect that stands on a person's word, and whose undo lacks its result. */
export function completing(shown) {
  const needs = shown.inquiry?.undo_needs;
  if (shown.state !== "applied" || !needs?.length) return;
  const add = action(`Add its ${named(needs)}…`, async () => {
    async function submit(answer) {
      const result = resultOf(answer, needs);
      if (result === undefined) throw new Mistake(`Give its ${named(needs)}.`);
      await record(shown.effect, "applied", answer.reason, result);
    }
    const fields = [whereToLook(shown), resultFields(needs), reasonField("Where did you find it?")];
    await ask("Add what its undo needs", fields, { verb: "Record", submit });
    redraw();
  });
  return el(
    "p.banner.warn",
    `It cannot be undone without its ${named(needs)}. `,
    only("operator", add, "Adding that"),
  );
}

/** The ways to settle an effect whose outcome is unknown. */
export function settling({ effect }) {
  const reconcile = action("Reconcile", async () => {
    const { effects, totals } = await call("reconcile", { target: effect });
    const [{ state, evidence }] = effects;
    tell(`It is ${words(state)}. ${evidence}`, totals.unknown ? "warn" : "good");
    redraw();
  });
  reconcile.id = `reconcile-${effect}`;
  return only("operator", [reconcile, resolving({ effect }, Object.keys(VERDICTS))], "Settling it");
}

/** A scheduled effect that failed keeps its run in the inbox until a person has seen it. */
export function acknowledging({ effect, failed_unseen }) {
  if (!failed_unseen) return;
  const mark = action("Mark as seen", async () => {
    await call("resolve", { effect, verdict: "absent", reason: "Seen on the review page." });
    tell("It is marked as seen.");
    redraw();
  });
  return only("operator", mark, "Marking it as seen");
}
