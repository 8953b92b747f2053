// What this browser tab holds: the workspace, the large values that it names, and unsent events.
// Session storage belongs to one tab, outlasts a reload, and is cleared when the tab closes.
const STATE = "fairlens";
const KEPT = "fairlens/";

export class Store {
  // The names of the values that did not fit in storage. They stay in memory until a reload.
  unkept = [];
  #values = new Map();
  #names = [];
  #stored = "";
  #isAnswered = false;

  constructor() {
    const { name = "", workspace = "", events = [], heard = {}, shown = {} } = attempt(() => JSON.parse(sessionStorage[STATE])) ?? {};
    // `heard` is the server's id and its running jobs. `shown` has any warning, and the open folds.
    Object.assign(this, { earlier: name, workspace, events, heard, shown });
    for (const key of keptKeys()) this.#values.set(key.slice(KEPT.length), sessionStorage[key]);
    // Until a reply says which are needed, all of them are.
    this.#names = [...this.#values.keys()].map((digest) => [digest, "your files", true]);
    this.name = crypto.getRandomValues(new BigUint64Array(2)).join("");
  }

  value(digest) {
    return this.#values.get(digest) ?? null;
  }

  // `names` has the digest and name of each value, the most needed first, and whether it is in use.
  take({ workspace, kept, names }) {
    this.workspace = workspace;
    this.#values = new Map(names.map(([digest]) => [digest, kept[digest] ?? this.value(digest)]));
    this.#names = names;
    this.#isAnswered = true;
    this.save();
  }

  save() {
    const name = this.#isAnswered ? this.name : this.earlier;
    const state = (events) => JSON.stringify({ name, workspace: this.workspace, events, heard: this.heard, shown: this.shown });
    const files = this.events.filter((event) => event.hasFile);
    const wanted = String([this.#names, files.length]);
    if (wanted === this.#stored && write(STATE, state(this.events))) return;
    this.#stored = wanted;
    keptKeys().forEach((key) => sessionStorage.removeItem(key));
    const missed = [];
    if (!write(STATE, state(this.events))) {
      missed.push(...files.map((event) => event.values.at(-1).name));
      if (!write(STATE, state(this.events.filter((event) => !event.hasFile)))) missed.push("your work");
    }
    for (const [digest, file, inUse] of this.#names) {
      const value = this.#values.get(digest);
      if (value === null || !write(KEPT + digest, value)) missed.push(inUse ? file : "some steps of Undo");
    }
    this.unkept = [...new Set(missed)];
  }
}

function keptKeys() {
  return attempt(() => Object.keys(sessionStorage).filter((key) => key.startsWith(KEPT))) ?? [];
}

function write(key, value) {
  return attempt(() => (sessionStorage.setItem(key, value), true));
}

// Storage throws when it is full, and when the browser forbids it.
function attempt(use) {
  try {
    return use();
  } catch {
    return undefined;
  }
}
