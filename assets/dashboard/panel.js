// Gradio runs this with `element` and `trigger` in scope.
element.addEventListener("click", (event) => {
  const button = event.target.closest("[data-action]");
  if (button) trigger("submit", { action: button.dataset.action, value: button.dataset.value ?? "" });
});
