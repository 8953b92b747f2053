// Gradio runs this with `element` and `trigger` in scope.
const TOPS = { inspect: "#neuron-status", explore: "#token-check" };
element.addEventListener("click", (event) => {
  const button = event.target.closest("[data-action]");
  if (!button) return;
  trigger("submit", { action: button.dataset.action, value: button.dataset.value ?? "" });
  const place = button.dataset.goto ?? TOPS[button.dataset.action];
  if (place) goTo(place);
});
// The place is on another tab, which the server has yet to bring forward.
function goTo(selector) {
  clearInterval(window.fairlensGoing);
  window.fairlensGoing = setInterval(() => {
    const place = document.querySelector(selector);
    if (!place?.offsetParent) return;
    clearInterval(window.fairlensGoing);
    place.tabIndex = -1;
    place.focus({ preventScroll: true });
    const room = document.querySelector("#header").offsetHeight + innerWidth / 9;
    scrollBy(0, place.getBoundingClientRect().top - room);
  }, 100);
}
element.addEventListener("click", async ({ target }) => {
  if (target.dataset.table) trigger("select", { action: "save", value: target.dataset.table });
  if (!("copy" in target.dataset)) return;
  try {
    await navigator.clipboard.writeText(element.querySelector("a").href);
    target.textContent = "Copied";
  } catch {
    // Browsers keep the clipboard from pages that are neither local nor served over HTTPS.
    target.textContent = "Right-click the link to copy it";
  }
});
element.addEventListener("change", ({ target }) => {
  const { field, value } = target.dataset;
  if (!field) return;
  trigger("submit", { action: field, value: [value, target.value] });
  // A field shows the server's value alone, so one that is refused does not stay.
  target.value = target.defaultValue;
});
new MutationObserver((changes) => {
  for (const { target } of changes) if (target.dataset.field) target.value = target.defaultValue;
}).observe(element, { subtree: true, attributeFilter: ["value", "data-value"] });
