// Turns clicks, typing and uploads on elements with a `data-action` into events for the server.
const FIELDS = "input[data-action], textarea[data-action], select[data-action]";

export class Controls {
  // The field that holds text which is yet to be sent, and the values that it was typed for.
  #typing = null;
  #gesture = "";

  constructor(root, send, notices) {
    Object.assign(this, { root, send, notices });
    const on = (type, listener) => root.addEventListener(type, (event) => listener.call(this, event.target, event));
    on("click", this.#clicked);
    on("input", this.#entered);
    on("change", (field) => field.matches(FIELDS) && !("live" in field.dataset) && this.#commit(field));
    on("focusout", this.#left);
    on("pointerdown", (target) => target.type === "range" && (this.#gesture = ""));
    on("keydown", this.#pressed);
    addEventListener("keydown", (event) => this.#shortcut(event));
    // A reload leaves a field without any event. Its text is stored, and sent by the next page.
    addEventListener("pagehide", () => this.#typing && this.#commit(this.#typing.field));
  }

  // Every field shows the workspace's value, so one that was refused does not stay on the screen.
  showValues() {
    if (this.#typing && this.#typing.field.dataset.values !== this.#typing.values) {
      this.#typing = null;
      this.notices.say("The rows moved while you were typing, so that change was not made.", []);
    }
    for (const field of this.root.querySelectorAll(FIELDS)) {
      if (field === this.#typing?.field) continue;
      if (field.options) for (const option of field.options) option.selected = option.defaultSelected;
      else if (field.matches("[type=radio], [type=checkbox]")) field.checked = field.defaultChecked;
      else if (field.type !== "file" && !showsItsValue(field)) field.value = field.defaultValue;
    }
  }

  #clicked(target, { detail }) {
    const button = target.closest("button");
    if (!button || button.ariaDisabled === "true") return;
    // The second half of a double click would land on whatever the first had put there.
    if (detail > 1 && !("repeats" in button.dataset) && button.role !== "tab") return;
    if (button.dataset.action) this.send(eventOf(button));
    if ("copy" in button.dataset) this.#copy(button.parentElement.querySelector("a").href);
  }

  #entered(field) {
    if (!field.matches(FIELDS)) return;
    if ("live" in field.dataset) {
      this.#gesture ||= Math.random().toString(36).slice(2);
      this.send({ ...eventOf(field, field.value), gesture: `${this.#gesture} ${field.id || field.dataset.action}` });
    } else if (field.matches("textarea, [type=number], input:not([type])")) {
      this.#typing = { field, values: field.dataset.values };
    }
  }

  #left(field) {
    this.#gesture = "";
    if (field === this.#typing?.field) this.#commit(field);
  }

  async #commit(field) {
    if (field.type === "file") return this.#upload(field);
    if (field.matches("select, [type=radio], [type=checkbox]")) return this.send(eventOf(field, chosenIn(field)));
    // Text is sent once. Sent again as its box is left, it could undo the click that left it.
    if (field !== this.#typing?.field) return;
    const { values } = this.#typing;
    this.#typing = null;
    if (values === field.dataset.values) this.send(eventOf(field, field.value));
  }

  async #upload(field) {
    const [file] = field.files;
    if (!file) return;
    const content = file.size > Number(field.dataset.limit) ? null : await base64Of(file);
    this.send({ ...eventOf(field, { name: file.name, content }), hasFile: true });
    field.value = "";
  }

  #pressed(target, event) {
    if (event.key === "Enter" && !event.isComposing && !event.shiftKey && target.matches(FIELDS)) {
      if (target.dataset.enter) this.send({ action: target.dataset.enter, values: [] });
      if (target.matches("textarea:not([data-live]), [data-enter]")) event.preventDefault();
      if (target === this.#typing?.field) this.#commit(target);
    }
    if (target.role !== "tab") return;
    const tabs = [...target.parentElement.children];
    const here = tabs.indexOf(target);
    const place = { ArrowLeft: here - 1, ArrowRight: here + 1, Home: 0, End: -1 }[event.key];
    if (place === undefined) return;
    event.preventDefault();
    tabs.at(place % tabs.length).focus();
    document.activeElement.click();
  }

  // In a text box these keys are the browser's own.
  #shortcut(event) {
    const inText = event.target.matches?.("textarea, input:not([type=radio], [type=checkbox], [type=range])");
    if (inText || !(event.ctrlKey || event.metaKey) || event.key.toLowerCase() !== "z") return;
    event.preventDefault();
    this.root.querySelector(`[data-action=${event.shiftKey ? "redo" : "undo"}]`).click();
  }

  async #copy(text) {
    try {
      await navigator.clipboard.writeText(text);
      this.notices.say("Copied the link.");
    } catch {
      // Browsers keep the clipboard from pages that are neither local nor served over HTTPS.
      this.notices.say("This browser will not copy it. Right-click the link, or hold it down.");
    }
  }
}

function eventOf(element, ...own) {
  const values = own.map((value) => value.toWellFormed?.() ?? value);
  return { action: element.dataset.action, values: [...JSON.parse(element.dataset.values ?? "[]"), ...values] };
}

function chosenIn(field) {
  if (field.type !== "checkbox") return field.value;
  if (!field.name) return field.checked;
  return [...field.closest("fieldset").querySelectorAll(":checked")].map((box) => box.value);
}

// "0." may be on its way to "0.5".
function showsItsValue({ type, value, defaultValue }) {
  return value === defaultValue || (type === "number" && value !== "" && Number(value) === Number(defaultValue));
}

function base64Of(file) {
  return new Promise((resolve) => {
    const reader = new FileReader();
    reader.onloadend = () => resolve(reader.result?.split(",")[1] ?? "");
    reader.readAsDataURL(file);
  });
}
