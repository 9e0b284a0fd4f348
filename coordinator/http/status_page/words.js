"use strict";
// Spells numbers, sizes and times for people.

function spellNumber(value) {
  return value.toLocaleString("en", {maximumFractionDigits: value < 100 ? 1 : 0});
}

function spellCount(count, noun, plural = `${noun}s`) {
  return `${spellNumber(count)} ${count === 1 ? noun : plural}`;
}

function spellBytes(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${(bytes / 1024 ** power).toFixed(power > 0 ? 1 : 0)} ${units[power]}`;
}

function spellPercent(part, whole) {
  return `${whole > 0 ? Math.floor(100 * part / whole) : 0}%`;
}

// Gives the largest unit that fits, and the next one unless that is zero.
function spellDuration(seconds) {
  const whole = Math.ceil(seconds);
  const parts = [
    [Math.floor(whole / 86400), "d"],
    [Math.floor(whole / 3600) % 24, "h"],
    [Math.floor(whole / 60) % 60, "min"],
    [whole % 60, "s"],
  ];
  const first = parts.findIndex(([count]) => count > 0);
  if (first < 0) return "0 s";
  return parts.slice(first, first + 2).filter(([count]) => count > 0).flat().join(" ");
}

// The seconds of a long forecast would only be noise.
function spellForecast(seconds) {
  return `about ${spellDuration(seconds < 180 ? seconds : 60 * Math.round(seconds / 60))}`;
}
