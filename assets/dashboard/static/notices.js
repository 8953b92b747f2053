// Messages to the person. A notice is about one event, and lasts until the next. A banner lasts
// while its cause does. A warning lasts until it is dismissed, even through a reload.
const NOTICE_MS = 6_000;
// Leaving a box for a button sends two events, and the second must not hide the first's refusal.
const SAME_MOVE_MS = 1_000;
const MOST_WARNINGS = 3;

export class Notices {
  #refused = null;
  #timer;

  constructor(root, store) {
    this.find = (id) => root.querySelector(`#${id}`);
    Object.assign(this, { store, box: this.find("notice") });
    this.find("warning button").addEventListener("click", () => this.#warn([]));
    this.#warn(store.shown.warnings ?? []);
  }

  show({ notice, warning, refusal }, events) {
    if (warning) this.#warn([...new Set([...this.store.shown.warnings, warning])].slice(-MOST_WARNINGS));
    if (refusal) return this.say(refusal, events.map((event) => event.action));
    const corrected = events.some((event) => this.#refused?.actions.includes(event.action));
    if (this.#refused && !corrected && performance.now() - this.#refused.at < SAME_MOVE_MS) return;
    if (notice || events.length) this.say(notice);
  }

  // With `actions`, the text is a refusal of those, and stays until dismissed. Other text fades.
  say(text, actions) {
    clearTimeout(this.#timer);
    this.#refused = actions ? { actions, at: performance.now() } : null;
    // Showing it anew puts it above any open dialog.
    this.box.togglePopover(false);
    this.box.togglePopover(Boolean(text));
    this.box.classList.toggle("error", Boolean(actions));
    this.box.firstElementChild.textContent = text;
    if (text && !actions) this.#timer = setTimeout(() => this.say(""), NOTICE_MS);
  }

  #warn(warnings) {
    this.store.shown.warnings = warnings;
    this.store.save();
    this.find("warning").hidden = !warnings.length;
    this.find("warning span").textContent = warnings.join(" ");
  }

  trouble(kind) {
    this.find("offline").hidden = kind !== "offline" && kind !== "slow";
    this.find("offline").querySelector("b").textContent = kind === "slow" ? "Still waiting." : "Offline.";
    this.find("signed-out").hidden = kind !== "signed-out";
    if (kind === "rejected") this.say("The server could not take that, so nothing was changed.", []);
  }

  unkept(names) {
    const banner = this.find("unkept");
    const text = `Too large for this tab to keep: ${names.join(", ")}. Reloading can lose that, so keep your own copy.`;
    banner.hidden = !names.length;
    if (banner.textContent !== text) banner.textContent = text;
  }
}
