// Gradio runs this with `element`, `props` and `trigger` in scope.
function refuseLarge(event) {
  const [file] = event.target.files ?? [];
  if (!file || file.size <= props.value) return;
  event.stopPropagation();
  trigger("submit", { action: "refuse", value: file.name });
  event.target.value = "";
}
element.closest(".row").addEventListener("change", refuseLarge, true);
