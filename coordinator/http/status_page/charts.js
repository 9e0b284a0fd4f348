"use strict";
// Charts of tokens a second. The server keeps the history, so a reload loses none of it.

// Returns the least of 10, 20, 40, 60, 80, 100, 200 and so on that is at least `value`.
function roundScale(value) {
  const decade = 10 ** Math.floor(Math.log10(Math.max(value, 10)));
  return decade * [1, 2, 4, 6, 8, 10].find(factor => decade * factor >= value);
}

class Chart {
  #section;
  #rates = []; // There is one for each second, oldest first, up to the step in flight.
  #oldestAge = 0;
  #window = 0;
  #pointedAge = null;

  constructor(section) {
    this.#section = section;
    section.append($("chart").content.cloneNode(true));
    const plot = this.#part("svg");
    plot.onpointermove = event => {
      const box = plot.getBoundingClientRect();
      this.#pointedAge = 1 + Math.round((this.#window - 1) * (box.right - event.clientX) / box.width);
      this.#showReadout();
    };
    plot.onpointerleave = () => {
      this.#pointedAge = null;
      this.#showReadout();
    };
  }

  // `rates` ends with the last whole second. The step in flight leaves nulls at its end.
  show(rates, historySeconds) {
    // A server that has just started fills a shorter axis, which grows a minute at a time.
    const windowSeconds = Math.min(60 * Math.max(Math.ceil(rates.length / 60), 1), historySeconds);
    this.#rates = rates.filter(rate => rate !== null);
    this.#oldestAge = rates.length;
    this.#window = windowSeconds;
    const peak = Math.max(0, ...this.#rates), scale = roundScale(peak);
    this.#draw(scale);
    const [top, middle] = this.#part(".scale").children;
    const compact = value => value.toLocaleString("en", {notation: "compact"});
    update(top, compact(scale));
    update(middle, compact(scale / 2));
    update(this.#part(".times span"), `${spellDuration(windowSeconds)} ago`);
    update(this.#part(".peak"), `peak ${spellNumber(peak)}`);
    const total = Math.round(this.#rates.reduce((sum, rate) => sum + rate, 0));
    this.#part("svg").setAttribute(
      "aria-label", `${spellCount(total, "token")} in the last ${spellDuration(windowSeconds)}`);
    this.#showReadout();
  }

  #part(selector) {
    return this.#section.querySelector(selector);
  }

  // The plot's units are seconds across, and hundredths of the scale down.
  #xOf(index) {
    return this.#window - this.#oldestAge + index;
  }

  #draw(scale) {
    const width = this.#window - 1;
    const points = this.#rates.map((rate, index) => `${this.#xOf(index)} ${100 - 100 * rate / scale}`);
    const line = points.length > 0 ? `M${points.join("L")}` : "";
    this.#part("svg").setAttribute("viewBox", `0 0 ${width} 100`);
    this.#part(".grid").setAttribute("d", [0, 50, 100].map(y => `M0 ${y}H${width}`).join(""));
    this.#part(".line").setAttribute("d", line);
    this.#part(".area").setAttribute("d", line && `${line}V100H${this.#xOf(0)}Z`);
  }

  // The figure is of the second under the pointer, or else of the latest.
  #showReadout() {
    const pointed = this.#oldestAge - this.#pointedAge;
    const isPointed = this.#pointedAge !== null && pointed in this.#rates;
    update(this.#part("strong"), spellNumber(this.#rates.at(isPointed ? pointed : -1) ?? 0));
    update(this.#part(".when"), isPointed ? `${spellDuration(this.#pointedAge)} ago` : "");
    this.#part(".cursor").setAttribute("d", isPointed ? `M${this.#xOf(pointed)} 0V100` : "");
  }
}
