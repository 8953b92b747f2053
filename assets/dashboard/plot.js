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
  // On a phone, labels under the columns overlap or are dropped unless they stand upright.
  for (const [name, axis] of Object.entries(layout)) {
    if (layout.width < 480 && name.startsWith("xaxis") && axis.ticktext?.length > 4) {
      Object.assign(axis, { tickangle: -90, tickfont: { size: 9.5 } });
    }
  }
  // The selection lives on the server. An outline left behind would swallow clicks inside it.
  layout.selectionrevision = Math.random();
  // A finger that drags must scroll the page until a tool is chosen.
  if (matchMedia("(pointer: coarse)").matches) layout.dragmode = false;
  await Plotly.react(plot, data, layout, config);
  // These tools need a pointer, so the Tab key passes them.
  for (const tool of plot.querySelectorAll(".modebar-btn")) tool.tabIndex = -1;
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

// A picture leaves the page, so it gets a title, a common font, and dark text on white.
function save(format) {
  const title = plot.getAttribute("aria-label");
  const { margin, font } = plot.layout;
  const layout = {
    ...plot.layout,
    title: { text: title, x: 0, xref: "container", xanchor: "left", pad: { l: 10 }, y: 0.985, yanchor: "top" },
    font: { ...font, color: "#1e293b", family: "Arial, sans-serif" },
    margin: { ...margin, t: margin.t + 12 },
    paper_bgcolor: "white",
  };
  const filename = title.toLowerCase().replace(/[^a-z0-9]+/g, "-");
  const size = { width: Math.max(plot.offsetWidth, 700), height: plot.offsetHeight + 40 };
  Plotly.downloadImage({ data: plot.data, layout }, { format, filename, ...size, scale: format === "png" ? 2 : 1 });
}

element.addEventListener("click", ({ target }) => target.dataset.format && save(target.dataset.format));
watch("value", draw);
new ResizeObserver(draw).observe(plot);
new MutationObserver(draw).observe(document.body, { attributeFilter: ["class"] });
