// Gradio runs this with `element` and `trigger` in scope.
element.addEventListener("click", (event) => {
  const button = event.target.closest("[data-action]");
  if (!button) return;
  trigger("submit", { action: button.dataset.action, value: button.dataset.value ?? "" });
  // These open another tab, which starts at the top.
  if (["inspect", "explore"].includes(button.dataset.action)) scrollTo(0, 0);
});
element.addEventListener("change", ({ target }) => {
  const { field, value } = target.dataset;
  if (field) trigger("submit", { action: field, value: [value, target.value] });
});
