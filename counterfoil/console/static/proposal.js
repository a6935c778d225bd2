// A draft or a plan, for a person to approve or deny.

import { action, call, lacking, only, Refusal, redraw, tell, withProgress } from "./api.js";
import { heft, plain, unified } from "./diff.js";
import {
  ask,
  badge,
  counted,
  el,
  link,
  origin,
  reasonField,
  said,
  section,
  stretches,
  when,
} from "./dom.js";
import { LIVE } from "./effect.js";
import { mail } from "./mail.js";
import { planBody } from "./plan.js";
import { reportPage } from "./report.js";
import { settling } from "./resolve.js";
import { scheduling } from "./scheduled.js";
import { concealed, holdsSecret, namesSecret } from "./secrets.js";
import { allowing, announce, finishing, waitBanner } from "./waits.js";

/** A step that is not checked yet has no diff, but its arguments. */
function stepChange({ unchecked, diff, summary }) {
  if (!unchecked) return unified(diff);
  const isSecret = namesSecret(summary) || namesSecret(diff.slice(0, 2000)) || holdsSecret(diff);
  return isSecret ? concealed(null, () => plain(diff)) : plain(diff);
}

function draftStep(step, draft) {
  const delay = step.delay_seconds && ` · waits ${counted(step.delay_seconds, "second")} first`;
  const isAlone = draft.steps.length === 1;
  const hasBegun = draft.waits?.steps_made > 0;
  return [
    step.point_of_no_return &&
      !isAlone &&
      el("li.banner.bad", "Point of no return: the next step cannot be undone."),
    el(
      "li.step",
      el(
        "div.line",
        el("span.muted", `${step.order}.`),
        el("strong.grow", said(step.summary)),
        badge(step.class),
        step.state ? badge(step.state) : hasBegun && badge("not_run"),
      ),
      el(
        "div.muted.small",
        el("code", step.tool),
        draft.has_blanks && [" · step '", said(step.id), "'"],
        step.class !== "irreversible" && [" · undone by ", said(step.undo)],
        delay,
        step.held_because &&
          !isAlone &&
          !step.effect && [" · held because ", said(step.held_because)],
        step.unchecked && " · checked only when its turn comes",
        step.effect && [" · ", link(step.effect)],
      ),
      step.message ? mail(step.message, draft.draft) : stepChange(step),
    ),
  ];
}

function draftBody(draft) {
  const final = draft.steps.filter((step) => step.class === "irreversible");
  const totals = Object.entries(draft.totals).map(([name, n]) =>
    counted(n, name.replace(/s$/, "")),
  );
  // A step that is not checked yet may name another, whose result it is going to use.
  const listed = { ...draft, has_blanks: draft.steps.some((step) => step.unchecked) };
  return [
    draft.problem && !draft.waits && el("p.banner.bad", draft.problem),
    el("p.muted", totals.join(", ")),
    // They run last, so in a long draft they would be far out of sight.
    draft.steps.length > 1 &&
      final.length > 0 &&
      section(
        "What cannot be undone",
        stretches(
          el("ul.residue"),
          final,
          (step) => el("li", `Step ${step.order}: `, said(step.summary)),
          { size: 20, noun: "step" },
        ),
      ),
    draft.steps.length > 1 && el("h2", "Steps, in the order that they run"),
    stretches(el("ol.steps"), draft.steps, (step) => draftStep(step, listed), {
      size: 100,
      noun: "step",
      weight: (step) => 1 + heft(step.diff),
    }),
  ];
}

/** What can be done about a draft that nobody is being asked about. */
function afterwards({ draft, status, steps, waits }) {
  if (status === "running") return;
  const step = waits && steps.find((each) => each.effect === waits.id);
  const stands = steps.some((each) => LIVE.includes(each.state));
  return el(
    "div.actions.decision",
    waits?.id === draft && finishing(waits),
    step?.state === "scheduled" && scheduling({ ...step, due_at: waits.due_at }),
    step?.state === "unknown" && settling(step),
    stands && el("a.button", { href: `#/rollback/${draft}` }, "Roll back…"),
    stands && !waits && lacking("operator", "Rolling back"),
  );
}

const denying = (id) =>
  action("Deny…", async () => {
    await ask("Refuse this", reasonField("Why? The agent is told this."), {
      verb: "Deny",
      back: "Keep it waiting",
      submit: ({ reason }) => call("deny", { id, reason }).then(() => tell("It is denied.")),
    });
    redraw();
  });

function approveLabel({ shown, you_approved }) {
  if (shown.status === "approved") return "Run it now";
  if (you_approved) return "Renew your approval";
  const isLast = !shown.approvers || shown.approved_by.length + 1 >= shown.approvers;
  return isLast ? "Approve and run" : "Approve";
}

function decision(seen) {
  const { id, digest, shown } = seen;
  async function approve() {
    const result = await withProgress(id, call("approve", { id, digest })).finally(redraw);
    if (result.status === "awaiting_approval" && result.approvers)
      tell("Your approval is recorded. It waits for someone else's too.");
    else if (!result.plan) announce(result);
  }
  const stopped = shown.status === "open" && shown.stopped;
  // Another yes changes nothing while a pause or an unknown outcome holds it up.
  const heldUp = shown.status === "approved" && shown.waits?.for !== "start";
  const look = seen.you_approved && shown.status !== "approved" ? "plain" : "primary";
  const yes = !stopped && !heldUp && !seen.you_asked && action(approveLabel(seen), approve, look);
  const href = `#/rollback/${id}`;
  return el(
    "div.actions.decision",
    stopped && el("a.button.primary", { href }, "Decide the conflicts…"),
    only("approver", [yes, denying(id)], "Approving or denying it"),
    shown.plan && !stopped && el("a.button", { href }, "Choose differently…"),
    seen.you_asked &&
      el("span.muted.small", "It was asked for in your name, so others approve it."),
    shown.expires_at && el("span.muted.small", "Expires ", when(shown.expires_at)),
  );
}

/** With a digest if it still waits for an answer. */
async function look(id) {
  const seen = await review(id);
  return seen.shown.plan ? { ...seen, context: await call("context", { id }) } : seen;
}

function review(id) {
  return call("review", { id }).catch(async (error) => {
    if (!(error instanceof Refusal)) throw error;
    return { id, shown: await call("show", { id }) };
  });
}

export async function proposalPage(id, memory) {
  const seen = await look(id);
  const { shown, context } = seen;
  const changed = el("div");
  if (seen.digest) {
    // What is about to be approved must not change under the person's eyes.
    memory.frozen = async () => {
      const now = await look(id);
      const given = (each) => JSON.stringify([each.shown.status, each.shown.waits, each.context]);
      if (!now.digest || (now.digest === seen.digest && given(now) !== given(seen))) redraw();
      else if (now.digest !== seen.digest && !changed.firstChild) {
        changed.append(
          el(
            "p.banner.warn",
            { role: "alert" },
            "The agent has changed this since it was shown. ",
            action("Show it again", redraw),
          ),
        );
      }
    };
  } else {
    // Redrawn only when it has moved on, so that a long list or diff keeps its place.
    memory.frozen = async () => JSON.stringify(await look(id)) !== JSON.stringify(seen) && redraw();
  }
  const { resources } = shown.plan ? await call("context", { id, with_resources: true }) : {};
  if (shown.plan && !("needs_approval" in shown))
    return reportPage(shown, { ...context, resources }, memory);
  const title = shown.plan
    ? [context.redoes ? "Redo: " : "Roll back: ", said(context.goal)]
    : `Draft of ${counted(shown.steps.length, "step")}`;
  return [
    el(
      "p.crumbs",
      shown.plan ? "Plan " : "Draft ",
      el("code", shown.plan ?? shown.draft),
      " in ",
      link(shown.run, shown.draft && shown.goal),
      [" · by ", said(shown.agent)],
      origin(shown),
    ),
    el("h1", title, " ", badge(shown.status)),
    changed,
    shown.denial &&
      el(
        "p.banner.plain",
        "Denied by ",
        said(shown.denied_by ?? "a person"),
        ": ",
        said(shown.denial),
      ),
    waitBanner(shown.waits, shown.summary),
    !shown.waits &&
      seen.digest &&
      shown.approval_reasons.map((each) =>
        el("p.banner.warn", "It will need approval because ", said(each), "."),
      ),
    !seen.digest &&
      shown.approved_by?.length > 0 &&
      el("p.muted", "Approved by ", said(shown.approved_by.join(" and ")), "."),
    shown.plan ? planBody(shown, { ...context, resources }, memory) : draftBody(shown),
    seen.digest && shown.waits?.for !== "dismissal"
      ? [decision(seen), shown.status !== "approved" && allowing(shown.allow_with)]
      : shown.draft && afterwards(shown),
  ];
}
