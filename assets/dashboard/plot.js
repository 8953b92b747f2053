// Gradio runs this with `element`, `props`, `trigger` and `watch` in scope.
const plot = element.querySelector(".plot");
const config = {
  displaylogo: false,
  showSendToCloud: false,
  showTips: false,
  doubleClick: false,
  modeBarButtons: [["select2d", "lasso2d", "zoom2d", "pan2d", "resetScale2d"]],
};
let listening = false;
let shiftHeld = false;

async function draw() {
  element.firstElementChild.classList.toggle("waiting", !props.value);
  if (!props.value || !plot.offsetWidth) return;
  const { data, layout } = JSON.parse(props.value);
  const { color, fontFamily } = getComputedStyle(plot);
  layout.font = { color, family: fontFamily, size: 12 };
  layout.modebar = { bgcolor: "rgba(0,0,0,0)", color: "#7b8794", activecolor: color };
  layout.width = plot.offsetWidth;
  layout.height = plot.offsetHeight;
  // The selection lives on the server. An outline left behind would swallow clicks inside it.
  layout.selectionrevision = Math.random();
  // A finger that drags must scroll the page until a tool is chosen.
  if (matchMedia("(pointer: coarse)").matches) layout.dragmode = false;
  await Plotly.react(plot, data, layout, config);
  if (!listening) listen();
}

function send(action, points) {
  const neurons = points.map((point) => point.customdata).filter((name) => typeof name === "string");
  if (neurons.length) trigger("submit", { action, value: { neurons, add: shiftHeld, y: points[0].y } });
}

function listen() {
  listening = true;
  plot.addEventListener("pointerdown", (event) => (shiftHeld = event.shiftKey), true);
  plot.on("plotly_click", (event) => send("click", event.points.slice(0, 1)));
  plot.on("plotly_selected", (event) => {
    // In lasso mode a click, too, begins as a selection, but one without an outline.
    if (!event?.lassoPoints && !event?.range) return;
    send("select", event.points);
    setTimeout(draw);
  });
}

watch("value", draw);
new ResizeObserver(draw).observe(plot);
new MutationObserver(draw).observe(document.body, { attributeFilter: ["class"] });
