// A button that is disabled drops the keyboard's focus. It goes to the neighbour that was enabled in
// its stead, as Stop is for Generate, or else waits on their row.
new MutationObserver((changes) => {
  const changed = changes.map((change) => change.target);
  const button = changed.find((each) => each.disabled && each === document.activeElement);
  if (!button?.matches(":focus-visible")) return;
  const row = button.parentElement;
  const heir = [...row.children].find((each) => changed.includes(each) && !each.disabled);
  if (!heir) row.tabIndex = -1;
  (heir ?? row).focus({ preventScroll: true });
}).observe(document.body, { subtree: true, attributeFilter: ["disabled"] });

// Leaving a box sends its text only if that is yet to be sent. Otherwise the text would race the
// click that left the box, and could undo it.
const unsent = new WeakSet();
const on = (type, listener) => document.addEventListener(type, listener, true);
on("input", ({ target }) => unsent.add(target));
on("keydown", ({ target, key }) => key === "Enter" && unsent.delete(target));
on("blur", (event) => {
  if (event.target.closest?.(".sent-on-leaving") && !unsent.delete(event.target)) event.stopPropagation();
});
