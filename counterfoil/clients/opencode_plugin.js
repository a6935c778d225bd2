// Reports opencode's edits and commands to Counterfoil, so that they can be undone.
// `counterfoil install opencode` wrote this file, and `counterfoil uninstall opencode` removes it.
import { spawn } from "node:child_process";

const [program, ...words] = ["HOOK"];
const ONLY_READS = new Set(["read", "glob", "grep", "list", "task", "todowrite", "webfetch"]);

// Resolves to the hook's answer. It never rejects, because a throw would stop the agent's call.
function ask(directory, event) {
  return new Promise((resolve) => {
    const failed = (error) => resolve({ systemMessage: `Counterfoil is not recording: ${error}` });
    const child = spawn(program, words, { stdio: ["pipe", "pipe", "ignore"], timeout: 60000 });
    const output = [];
    child.on("error", failed);
    child.stdin.on("error", () => {});
    child.stdout.on("data", (data) => output.push(data));
    child.on("close", () => {
      try {
        resolve(JSON.parse(Buffer.concat(output).toString()));
      } catch (error) {
        failed(error);
      }
    });
    child.stdin.end(JSON.stringify({ ...event, cwd: directory, workspace_roots: [directory] }));
  });
}

export const Counterfoil = async ({ client, directory }) => {
  const parents = new Map();
  const open = new Map();

  async function report(name, session, details = {}) {
    let top = session;
    while (parents.has(top)) top = parents.get(top);
    const subagent = top === session ? {} : { agent_id: session };
    const event = { hook_event_name: name, session_id: top, ...subagent, ...details };
    const answer = await ask(directory, event);
    if (answer.systemMessage) {
      const body = { message: answer.systemMessage, variant: "warning" };
      client.tui.showToast({ body }).catch(() => {});
    }
    return answer;
  }

  async function end(session, id) {
    const call = open.get(id);
    if (open.delete(id)) await report("PostToolUse", session, call);
  }

  return {
    "chat.message": async ({ sessionID }, { parts }) => {
      const texts = parts.filter((part) => part.type === "text" && !part.synthetic);
      const prompt = texts.map((part) => part.text).join(" ");
      if (prompt) await report("UserPromptSubmit", sessionID, { prompt });
    },
    "tool.execute.before": async ({ tool, sessionID, callID }, { args }) => {
      if (ONLY_READS.has(tool)) return;
      const call = { tool_name: tool, tool_input: args, tool_use_id: callID };
      const answer = await report("PreToolUse", sessionID, call);
      const refusal = answer.hookSpecificOutput?.permissionDecisionReason;
      if (refusal) throw new Error(refusal);
      open.set(callID, call);
    },
    "tool.execute.after": ({ sessionID, callID }) => end(sessionID, callID),
    event: async ({ event: { type, properties } }) => {
      const { info, part, sessionID } = properties ?? {};
      if (type === "session.created" && info.parentID) parents.set(info.id, info.parentID);
      else if (type === "session.created") await report("SessionStart", info.id);
      else if (type === "session.idle") await report("Stop", sessionID);
      else if (part?.state?.status === "error") await end(part.sessionID, part.callID);
    },
  };
};
