// Plotly figures. Points with a neuron in `customdata` are picked here, by their distance from the
// pointer, since Plotly's own choice among overlapping points is not the nearest. The selection's
// marks are drawn here too: Plotly would draw every point again, and take a second over it.
const CONFIG = {
  displaylogo: false,
  showSendToCloud: false,
  showTips: false,
  doubleClick: false,
  modeBarButtons: [["select2d", "lasso2d", "zoom2d", "pan2d", "resetScale2d"]],
};
const ON_A_MARK = 7;
const NEAR = 24;
const TOOLS_HEIGHT = 44;
const TOOLS_WIDTH = 22;

export class Plots {
  #contents = new Map();
  #drawn = new Map();
  #listening = new Set();

  constructor(root, address, send) {
    this.send = send;
    this.tip = root.querySelector("#tip");
    const redraw = () => this.#contents.forEach((_, figure) => this.#draw(figure));
    document.head.append(Object.assign(document.createElement("script"), { src: address, onload: redraw }));
    const resizing = new ResizeObserver(() => requestAnimationFrame(redraw));
    root.querySelectorAll(".plot").forEach((plot) => resizing.observe(plot));
    new MutationObserver(redraw).observe(document.body, { attributeFilter: ["class"] });
    root.addEventListener("click", ({ target }) => {
      if (target.dataset.save) save(root.querySelector(`#${target.dataset.save}:not(.absent) .plot`), target.value);
    });
  }

  show(figure, content) {
    this.tip.hidden = true;
    const { absent, data = [], layout } = content.startsWith("<") ? { absent: "This cannot be drawn." } : JSON.parse(content);
    const base = JSON.stringify({ data: data.filter((trace) => trace.name !== "selected"), layout });
    figure.querySelector(".plot").marks = data.find((trace) => trace.name === "selected");
    figure.classList.toggle("absent", absent !== undefined);
    figure.querySelector(".placeholder").textContent = absent ?? "";
    if (base !== this.#contents.get(figure)) this.#drawn.delete(figure);
    this.#contents.set(figure, base);
    this.#draw(figure);
    mark(figure);
  }

  #draw(figure) {
    const plot = figure.querySelector(".plot");
    if (!window.Plotly?.react || figure.matches(".absent") || !plot.offsetWidth) return;
    const { color, fontFamily } = getComputedStyle(plot);
    const { offsetWidth: width, offsetHeight: height } = plot;
    if (this.#drawn.get(figure) === `${width} ${height} ${color}`) return;
    this.#drawn.set(figure, `${width} ${height} ${color}`);
    const { data, layout } = JSON.parse(this.#contents.get(figure));
    const touch = matchMedia("(pointer: coarse)").matches;
    const modebar = { bgcolor: "rgba(0,0,0,0)", color: "#7b8794", activecolor: color, orientation: touch ? "h" : "v" };
    Object.assign(layout, { width, height, modebar, font: { color, family: fontFamily, size: 12 } });
    // On a phone, labels under the columns overlap or are dropped unless they stand upright.
    for (const [name, axis] of Object.entries(layout)) {
      if (width < 420 && name.startsWith("xaxis") && axis.ticktext?.length > 4) {
        Object.assign(axis, { tickangle: -90, tickfont: { size: 9.5 } });
      }
    }
    // An outline left behind would suggest a selection that the workspace may no longer have.
    layout.selectionrevision = Math.random();
    // A finger that drags must scroll the page until a tool is chosen.
    // The tools always show there, so they get a row of their own, and only where neurons are picked.
    if (touch) layout.dragmode = false;
    const hasTools = getComputedStyle(plot).getPropertyValue("--tools") !== "none" && (!touch || figure.dataset.point);
    if (touch && hasTools) layout.margin.t += TOOLS_HEIGHT;
    // Elsewhere they stand in the margin, where they cover no point.
    if (!touch && hasTools) layout.margin.r += TOOLS_WIDTH;
    Plotly.react(plot, data, layout, { ...CONFIG, displayModeBar: Boolean(hasTools) && (touch || "hover") });
    // These tools need a pointer, so the Tab key passes them.
    for (const tool of plot.querySelectorAll(".modebar-btn")) tool.tabIndex = -1;
    if (figure.dataset.point && !this.#listening.has(figure)) this.#listen(figure, plot);
  }

  #listen(figure, plot) {
    this.#listening.add(figure);
    const point = (how, neurons, y = 0) => this.send({ action: figure.dataset.point, values: [figure.id, how, neurons, y] });
    let pressed = null;
    let adds = false;
    plot.on("plotly_afterplot", () => mark(figure));
    mark(figure);
    plot.addEventListener("pointermove", (event) => this.#describe(event.buttons ? null : nearest(plot, event), event));
    plot.addEventListener("pointerleave", () => this.#describe(null));
    plot.addEventListener("pointerdown", (event) => {
      adds = event.shiftKey;
      pressed = event.button === 0 && event.target.matches(".nsewdrag") ? event : null;
    }, true);
    // Plotly covers the page while a button is down, so the release comes to the window.
    addEventListener("pointerup", (event) => {
      const still = pressed && Math.hypot(event.clientX - pressed.clientX, event.clientY - pressed.clientY) < 5;
      const found = still && nearest(plot, pressed);
      pressed = null;
      if (found) point("click", [found.neuron], found.y);
    }, true);
    plot.on("plotly_selected", (event) => {
      // In lasso mode a click, too, begins as a selection, but one without an outline.
      if (!event?.lassoPoints && !event?.range) return;
      const neurons = event.points.map((each) => each.customdata).filter((name) => typeof name === "string");
      if (neurons.length) point(adds ? "add" : "replace", neurons);
      setTimeout(() => {
        this.#drawn.delete(figure);
        this.#draw(figure);
      });
    });
  }

  #describe(found, event) {
    this.tip.hidden = !found;
    if (!found) return;
    const { neuron, trace, index } = found;
    const detail = trace.name === "selected" ? "Selected; a click removes it" : `${trace.meta} ${trace.text[index]}`;
    const known = JSON.parse(document.querySelector("[data-words]")?.dataset.words ?? "{}");
    const words = known[neuron] ?? document.getElementById(`words-${neuron}`)?.textContent;
    const acts = words?.replace(/^\+/, "Promotes").replace(/^−/, "Suppresses");
    this.tip.textContent = [`${trace.name === "heads" ? "Head" : "Neuron"} ${neuron}`, detail, acts].filter(Boolean).join("\n");
    const left = Math.min(event.clientX + 14, innerWidth - this.tip.offsetWidth - 8);
    Object.assign(this.tip.style, { left: `${left}px`, top: `${event.clientY + 16}px` });
  }
}

function mark(figure) {
  const plot = figure.querySelector(".plot");
  const area = plot.querySelector(".nsewdrag")?.getBoundingClientRect();
  if (!plot.marks) figure.querySelector(".marks path")?.removeAttribute("d");
  if (!area?.width || !plot.marks) return;
  const { xaxis, yaxis } = plot._fullLayout;
  const { x, y, marker } = plot.marks;
  const corner = figure.getBoundingClientRect();
  const radius = 0.65 * marker.size;
  const places = x.map((_, index) => [xaxis.d2p(x[index]), yaxis.d2p(y[index])]);
  const diamonds = places
    .filter(([left, top]) => left >= 0 && left <= area.width && top >= 0 && top <= area.height)
    .map(([left, top]) => `M${area.x - corner.x + left} ${area.y - corner.y + top - radius}l${radius} ${radius}l${-radius} ${radius}l${-radius} ${-radius}z`);
  figure.querySelector(".marks path").setAttribute("d", diamonds.join(""));
  figure.querySelector(".marks").style.strokeWidth = marker.line.width;
}

// A selected neuron's mark is drawn over the other points, so one under the pointer comes first.
function nearest(plot, { clientX, clientY }) {
  const area = plot.querySelector(".nsewdrag").getBoundingClientRect();
  const [left, top] = [clientX - area.left, clientY - area.top];
  if (left < 0 || top < 0 || left > area.width || top > area.height) return null;
  const { xaxis, yaxis } = plot._fullLayout;
  let best = null;
  for (const trace of [...plot._fullData, plot.marks].filter((each) => each?.customdata)) {
    const isMark = trace.name === "selected";
    trace.customdata.forEach((neuron, index) => {
      const distance = Math.hypot(xaxis.d2p(trace.x[index]) - left, yaxis.d2p(trace.y[index]) - top);
      // In a heatmap, a mark lies exactly on its cell's own point.
      const rank = isMark ? distance - (distance <= ON_A_MARK ? NEAR : 0.01) : distance;
      if (distance <= NEAR && !(best?.rank <= rank)) best = { rank, neuron, trace, index, y: trace.y[index] };
    });
  }
  return best;
}

// A picture leaves the page, so it gets a title, a common font, and dark text on white.
function save(plot, format) {
  if (!plot?.layout) return;
  const title = plot.getAttribute("aria-label");
  const { margin, font } = plot.layout;
  const layout = {
    ...plot.layout,
    title: { text: title, x: 0, xref: "container", xanchor: "left", pad: { l: 10 }, y: 0.985, yanchor: "top" },
    font: { ...font, color: "#1e293b", family: "Arial, sans-serif" },
    margin: { ...margin, t: margin.t + 30 },
    paper_bgcolor: "white",
  };
  const filename = title.toLowerCase().replace(/[^a-z0-9]+/g, "-");
  const size = { width: Math.max(plot.offsetWidth, 700), height: Math.max(plot.offsetHeight + 40, 380) };
  Plotly.downloadImage({ data: [...plot.data, plot.marks].filter(Boolean), layout }, { format, filename, ...size, scale: format === "png" ? 2 : 1 });
}
