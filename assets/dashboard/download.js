// Gradio runs this with `props` and `watch` in scope.
watch("value", () => {
  if (!props.value?.name) return;
  const bytes = Uint8Array.from(atob(props.value.base64), (letter) => letter.charCodeAt(0));
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([bytes]));
  link.download = props.value.name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
});
