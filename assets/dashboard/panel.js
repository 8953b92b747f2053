// Gradio runs this with `element` and `trigger` in scope.
element.addEventListener("click", (event) => {
  const button = event.target.closest("[data-action]");
  if (!button) return;
  trigger("submit", { action: button.dataset.action, value: button.dataset.value ?? "" });
  // Inspecting opens another tab, which starts at the top.
  if (button.dataset.action === "inspect") scrollTo(0, 0);
});
