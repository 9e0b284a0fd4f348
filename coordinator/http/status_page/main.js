"use strict";
// Polls /status, and says at the top of the page what state the server is in.

const POLL_MS = 1000, POLL_TIMEOUT_MS = 5000;

// Each state of /health has a tone, and a sentence for someone who meets it for the first time.
const STATES = {
  ok: ["good", ""],
  waiting: ["warning", "The server is waiting for its workers to join."],
  loading: ["warning", "The model is loading."],
  recovering: ["warning", "The group is forming again. Open requests will go on where they were."],
  unavailable: ["bad", "No request can run until the group is back."],
  failed: ["bad", "The server could not start."],
  stopping: ["warning", "The server is finishing its open requests, and takes no new ones."],
};

let answeredAt = null; // This is when the figures on the page came.

function showState(state, tone, ...sentences) {
  document.title = `Lockstep: ${state}`;
  document.querySelector("header").dataset.tone = tone;
  update($("state"), state);
  update($("notice"), sentences.filter(Boolean).join("\n"));
}

function showStatus(status) {
  const [tone, explanation] = STATES[status.status];
  const shortage = status.degraded && `The group has ${status.ranks.length} of ` +
    `${status.ranks_wanted} ranks. Missing: ${status.missing_hosts.join(", ")}.`;
  if (shortage && status.status === "ok")
    showState("degraded", "warning", shortage, "Replies are the same, but slower, and the context " +
              "may be smaller. The group grows back when the worker returns.");
  else
    showState(status.status, tone, explanation, shortage, status.error && `Cause: ${status.error}`);
  // Each part is a node of its own, so that one can be selected while the uptime ticks.
  const parts = [
    status.model,
    ...(hasLoaded(status) ? [`context of ${spellCount(status.context, "token")}`] : []),
    `version ${status.version}, commit ${status.commit}`,
    `up ${spellDuration(status.uptime_s)}`,
  ];
  update($("summary"), ...parts.flatMap(part => [" · ", part]).slice(1));
  showPanels(status);
}

function showFailure(error) {
  const age = answeredAt && `The figures below are from ${answeredAt.toLocaleTimeString()}.`;
  if (error.status === undefined)
    showState("unreachable", "bad", "The server does not answer. This page keeps trying.", age);
  else
    showState("error", "bad", `The server gave no status: ${error.message}`, age);
}

function askForKey() {
  showState("locked", "warning", hasKey() ? "That is not the key." : "This server needs its API key.");
  update($("summary"));
  answeredAt = null;
  document.querySelector("main").hidden = true;
  $("login").hidden = false;
  $("key").focus();
  $("key").select();
}

// The server logs each request that lacks the key, so polling stops until a key is typed.
async function poll() {
  let status = null;
  try {
    status = await (await call("status", {signal: AbortSignal.timeout(POLL_TIMEOUT_MS)})).json();
  } catch (error) {
    if (error.status === 401) return askForKey();
    showFailure(error);
  }
  setTimeout(poll, POLL_MS);
  document.body.classList.toggle("stale", status === null);
  if (status === null) return;
  answeredAt = new Date();
  document.querySelector("main").hidden = false;
  showStatus(status);
}

$("login").onsubmit = event => {
  event.preventDefault();
  setKey($("key").value);
  $("login").hidden = true;
  showState("connecting", "");
  poll();
};

poll();
