// The page's script. It knows no tab and no action: it sends events, and shows the replies.
import { Channel } from "./channel.js";
import { Controls } from "./controls.js";
import { morph } from "./morph.js";
import { Notices } from "./notices.js";
import { Plots } from "./plots.js";
import { Store } from "./store.js";

export function start(element, { route, plotly }) {
  const root = element.querySelector("#fairlens");
  const store = new Store();
  const notices = new Notices(root, store);
  const channel = new Channel(route, store, {
    show,
    busy: (busy) => (root.ariaBusy = busy),
    trouble: (kind) => {
      notices.trouble(kind);
      notices.unkept(store.unkept);
    },
  });
  const send = (event) => channel.send(event);
  const controls = new Controls(root, send, notices);
  const plots = new Plots(root, plotly, send);
  rememberFolds(root, store);
  root.addEventListener("toggle", ({ target }) => target.matches("aside [open]") && target.scrollIntoView({ block: "nearest" }), true);

  function show(reply, events) {
    const focused = document.activeElement;
    const home = focused.closest("[data-panel]");
    openTab(root, reply.tab);
    for (const [id, [, content]] of Object.entries(reply.panels)) {
      const panel = root.querySelector(`#${id}`);
      if (panel?.matches("[data-figure]")) plots.show(panel, content);
      else if (panel) morph(panel, content);
    }
    notices.show(reply, events);
    if (channel.settled) controls.showValues();
    notices.unkept(store.unkept);
    reply.downloads.forEach(download);
    if (reply.show) bringIntoView(document.getElementById(reply.show));
    else if (home && !focused.isConnected) focus(home);
  }

  // A link is opened once. Were it left in the address, a reload would undo the work done since.
  const query = [...new URLSearchParams(location.search)];
  const link = query.filter(([name]) => !name.startsWith("__"));
  if (link.length) {
    send({ action: "open-link", values: [Object.fromEntries(link)] });
    const rest = new URLSearchParams(query.filter((each) => !link.includes(each)));
    history.replaceState(history.state, "", location.pathname + (rest.size ? `?${rest}` : ""));
  }
  channel.open();
}

function openTab(root, name) {
  for (const tab of root.querySelectorAll("[role=tab]")) {
    const open = tab.id === `${name}-tab`;
    if (open && tab.ariaSelected === "false") scrollTo(0, 0);
    tab.ariaSelected = open;
    tab.tabIndex = open ? 0 : -1;
    root.querySelector(`#${tab.getAttribute("aria-controls")}`).hidden = !open;
  }
}

// What was unfolded stays so after a reload.
function rememberFolds(root, store) {
  const folds = [...root.querySelectorAll("details.fold")];
  for (const fold of folds) {
    fold.open = store.shown.folds?.includes(fold.id);
    fold.addEventListener("toggle", () => {
      store.shown.folds = folds.filter((each) => each.open).map((each) => each.id);
      store.save();
    });
  }
}

function focus(element) {
  element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

function bringIntoView(element) {
  element.closest("details")?.setAttribute("open", "");
  focus(element);
  element.scrollIntoView({ block: "nearest" });
}

function download([name, content]) {
  const bytes = Uint8Array.from(atob(content), (letter) => letter.charCodeAt(0));
  const link = Object.assign(document.createElement("a"), { download: name });
  link.href = URL.createObjectURL(new Blob([bytes]));
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
