"use strict";
// Calls the server that sent the page. The API key is kept until the tab is closed.

function hasKey() {
  return sessionStorage.getItem("key") !== null;
}

// A header can hold only ASCII, and so can a key.
function setKey(typed) {
  sessionStorage.setItem("key", typed.trim().replace(/[^!-~]/g, "?"));
}

// Returns a reply that succeeded, and throws any other with its `status`. Paths are relative, so that
// a proxy may serve the page under a prefix.
async function call(path, options) {
  const headers = hasKey() ? {Authorization: `Bearer ${sessionStorage.getItem("key")}`} : {};
  const response = await fetch(path, {...options, headers});
  if (response.ok) return response;
  // A proxy's own errors are not JSON.
  const body = await response.json().catch(() => null);
  const message = body?.error?.message ?? `the reply was HTTP ${response.status}`;
  throw Object.assign(new Error(message), {status: response.status});
}

async function* serverSentEvents(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", piece; !(piece = await reader.read()).done;) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data: {")) yield JSON.parse(line.slice(6));
  }
}
