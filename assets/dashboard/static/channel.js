// The connection to the server. It sends one message at a time, each with the workspace that the
// last reply gave. An event stays in the store until its reply has come, so it is neither lost nor
// applied twice. `BrowserMessage`, in fairlens/dashboard/page.py, describes a message's fields.
const MOST_EVENTS = 50;
const SLOW_MS = 8_000;
const EAGER_MS = 3_000;
const RETRY_MS = 1_500;

export class Channel {
  #drawn = {};
  #needs = [];
  #sending = null;
  #eagerUntil = 0;
  #timer;
  #open = false;

  constructor(route, store, listener) {
    Object.assign(this, { route, store, listener });
  }

  get settled() {
    return !this.store.events.length;
  }

  open() {
    this.#open = true;
    const wake = () => this.#exchange();
    addEventListener("online", wake);
    addEventListener("offline", () => this.listener.trouble("offline"));
    addEventListener("pageshow", wake);
    document.addEventListener("visibilitychange", wake);
    addEventListener("pagehide", () => this.#post({ leaving: true }, { keepalive: true }).catch(() => {}));
    wake();
  }

  // An event takes the place of an unsent one of the same gesture.
  send(event) {
    const events = this.store.events;
    const replaces = event.gesture && events.length > (this.#sending ?? 0) && events.at(-1).gesture === event.gesture;
    events.splice(events.length - Boolean(replaces), 1, event);
    this.store.save();
    this.listener.busy(true);
    if (this.#open) this.#exchange();
  }

  async #exchange() {
    if (this.#sending !== null) return;
    clearTimeout(this.#timer);
    const { store } = this;
    const file = store.events.findIndex((event) => event.hasFile);
    const events = store.events.slice(0, Math.min(file + 1 || MOST_EVENTS, MOST_EVENTS));
    this.#sending = events.length;
    let wait = RETRY_MS;
    try {
      wait = await this.#ask(events);
    } finally {
      this.#sending = null;
      this.#timer = setTimeout(() => this.#exchange(), wait);
    }
  }

  // Returns how long to wait before the next message.
  async #ask(events) {
    const { store, listener } = this;
    const kept = Object.fromEntries(this.#needs.map((digest) => [digest, store.value(digest)]));
    const message = { earlier: store.earlier, workspace: store.workspace, events, kept, drawn: this.#drawn, ...store.heard };
    const slow = setTimeout(() => listener.trouble("slow"), SLOW_MS);
    const patience = events.length || this.#needs.length ? 15 : 3;
    let response, reply;
    try {
      response = await this.#post(message, { signal: AbortSignal.timeout(patience * SLOW_MS) });
      reply = response.ok && JSON.parse((await response.json()).data[0]);
    } catch {
      response = null;
    }
    clearTimeout(slow);
    if (!reply) {
      // Sending such events again would fail again, and hold up all that come after them.
      const rejected = events.length && [413, 422, 500].includes(response?.status);
      if (rejected) store.events.splice(0, events.length);
      listener.trouble(rejected ? "rejected" : response?.status === 401 ? "signed-out" : "offline");
      return RETRY_MS;
    }
    listener.trouble(null);
    if (reply.needs) {
      this.#needs = fittingBlobs(reply.needs, store);
      return 0;
    }
    this.#needs = [];
    store.heard = { server: reply.server ?? store.heard.server, running: reply.running };
    store.events.splice(0, events.length);
    this.#sending = 0;
    // Without a workspace, the reply says that nothing has changed.
    if (reply.workspace) store.take(reply);
    for (const [id, [digest]] of Object.entries(reply.panels ?? {})) this.#drawn[id] = digest;
    // Just after an event, a first result is probably on its way.
    if (events.length) this.#eagerUntil = performance.now() + EAGER_MS;
    const next = performance.now() + 1000 * reply.again_in * (performance.now() < this.#eagerUntil ? 1 / 3 : 1);
    if (reply.workspace) listener.show(reply, events);
    listener.busy(reply.busy || !this.settled);
    return this.settled ? next - performance.now() : 0;
  }

  async #post(message, options) {
    const body = JSON.stringify({ data: [JSON.stringify({ name: this.store.name, ...message })] });
    const headers = { "Content-Type": "application/json", ...(await quotaHeaders()) };
    return fetch(this.route, { method: "POST", headers, body, ...options });
  }
}

// Picks the blobs that fit in one message, whose size the server limits. A lost blob takes no room,
// so every message reports it, which it must, since the server never stores that.
function fittingBlobs(digests, store) {
  let room = 4e6;
  return digests.filter((digest) => {
    const size = store.value(digest)?.length ?? 0;
    const fits = size <= room || room === 4e6;
    if (fits) room -= size;
    return fits;
  });
}

// In a ZeroGPU Space, the page around this one says whose quota to use, as it does for Gradio.
function quotaHeaders() {
  if (!window.supports_zerogpu_headers || !location.hostname.endsWith(".hf.space")) return {};
  return new Promise((resolve) => {
    const { port1, port2 } = new MessageChannel();
    port1.onmessage = ({ data }) => resolve(data);
    setTimeout(resolve, 1000, {});
    parent.postMessage("zerogpu-headers", "https://huggingface.co", [port2]);
  });
}
