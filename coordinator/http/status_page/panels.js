"use strict";
// Fills the page's panels from a reply of /status.

const MOST_WAITING_ROWS = 5;
const charts = {prefill: new Chart($("prefill")), decode: new Chart($("decode"))};

// The caches and the context are settled only when the group is first ready.
function hasLoaded(status) {
  return status.cache.pages > 0;
}

function stateOf(stream) {
  return stream.hold_left_s !== null ? "held" : stream.state;
}

function timeLeft(stream) {
  if (stream.hold_left_s !== null) return `gives up in ${spellDuration(stream.hold_left_s)}`;
  if (stream.prefill_left_s !== null) return spellForecast(stream.prefill_left_s);
  return stream.state === "reading" ? styled("faint", "estimating") : "";
}

function requestRow(stream) {
  const {read_tokens: read, prompt_tokens: prompt} = stream;
  return [
    stream.request,
    styled(stateOf(stream) === "held" ? "warning" : "", stateOf(stream)),
    element("div", {class: "progress"}, bar({read}, prompt),
            `${spellNumber(read)} of ${spellNumber(prompt)}`),
    timeLeft(stream),
    spellNumber(stream.cached_tokens),
    spellNumber(stream.generated_tokens),
  ];
}

// Every request that runs has a row, and so do the oldest of those that wait.
function showRequests(streams) {
  const counts = ["reading", "generating", "queued", "paused", "held"]
    .map(state => [streams.filter(stream => stateOf(stream) === state).length, state])
    .filter(([count]) => count > 0);
  update($("load"), counts.map(count => count.join(" ")).join(", "));
  const waiting = streams.filter(stream => ["queued", "paused"].includes(stream.state));
  const unlisted = new Set(waiting.slice(MOST_WAITING_ROWS));
  const listed = streams.filter(stream => !unlisted.has(stream));
  fillTable($("requests"), listed.map(requestRow), "None is open.");
  update($("more-requests"), unlisted.size > 0 ? `and ${unlisted.size} more waiting` : "");
}

function showRanks(status) {
  const present = status.ranks.map(({rank, host, pid, state}) => {
    const memory = status.memory[rank];
    const progress = state === "loading" && memory ? `, ${memory.loaded_percent}%` : "";
    const shownState = styled(state === "failed" ? "bad" : "", state + progress);
    return [rank, host, memory?.device ?? "", pid, shownState];
  });
  const missing = status.missing_hosts.map(host => ["", host, "", "", styled("bad", "missing")]);
  update($("group"), `${status.ranks.length} of ${status.ranks_wanted}`);
  fillTable($("ranks"), [...present, ...missing], "No worker has joined.");
}

function memoryRow(memory) {
  const parts = {
    weights: memory.weight_bytes,
    "kv-cache": memory.kv_cache_bytes,
    state: memory.state_bytes,
    scratch: memory.scratch_bytes,
    free: memory.spare_bytes,
  };
  const total = Object.values(parts).reduce((sum, bytes) => sum + bytes);
  const sizes = Object.entries(parts).map(([part, bytes]) =>
    element("span", {}, swatch(part), spellBytes(bytes)));
  return [memory.rank, bar(parts, total), ...sizes];
}

function cachePanel(cache) {
  const {pages, pages_used: used, pages_cached: kept} = cache;
  const tokens = count =>
    `${spellCount(count * cache.page_tokens, "token")} (${spellPercent(count, pages)})`;
  return [bar({used, kept}, pages), facts(
    ["In use", tokens(used), "used"],
    ["Kept for later", tokens(kept), "kept"],
    ["Free", tokens(pages - used - kept), "free"],
    ["Prefixes kept", spellNumber(cache.entries)],
    ["Hit rate", `${spellPercent(cache.cached_tokens, cache.prompt_tokens)} of prompt tokens`],
  )];
}

function diskPanel(disk) {
  if (disk.disks === 0) return [styled("faint", "No rank has one; see --cache-dir.")];
  const errors = [
    [disk.failed_writes, "failed write"],
    [disk.damaged, "damaged entry", "damaged entries"],
    [disk.slow, "slow read"],
  ].filter(([count]) => count > 0).map(error => spellCount(...error));
  const size = `${spellBytes(disk.bytes)} of ${spellBytes(disk.limit_bytes)}`;
  return [bar({used: disk.bytes}, disk.limit_bytes), facts(
    [`On ${spellCount(disk.disks, "disk")}`, size, "used"],
    ["Prefixes kept", spellNumber(disk.entries)],
    ["Writes under way", spellNumber(disk.pending)],
    ["Tokens restored", spellNumber(disk.restored_tokens)],
    ["Errors", errors.length > 0 ? styled("bad", errors.join(", ")) : "none"],
  )];
}

function recoveryRow(recovery) {
  return [
    `${spellDuration(recovery.age_s)} ago`,
    recovery.cause,
    recovery.took_ms === null ? "under way" : `${(recovery.took_ms / 1000).toFixed(1)} s`,
    recovery.ranks ?? "",
  ];
}

function showPanels(status) {
  for (const [name, chart] of Object.entries(charts))
    chart.show(status.tokens_per_s[name], status.tokens_per_s.window_s);
  showRequests(status.streams);
  showRanks(status);
  fillTable($("memory"), status.memory.map(memoryRow), "It is planned once the workers have joined.");
  const pending = () => [styled("faint", "It opens once the model has loaded.")];
  update($("cache"), ...(hasLoaded(status) ? cachePanel(status.cache) : pending()));
  update($("disk"), ...(hasLoaded(status) ? diskPanel(status.disk_cache) : pending()));
  fillTable($("recoveries"), status.recoveries.map(recoveryRow), "No rank has been lost.");
}
