// Overlays the curves of the ticked arms. Names are users' text, so they go in only as text nodes.
{
  const part = (name) => document.getElementById(`explorer-${name}`);
  const data = JSON.parse(part("data").textContent);
  const plot = part("plot");
  const margin = { left: 44, right: 18, top: 10, bottom: 42 };
  // Each round of the colours has its own dashes: none, dashed, dotted, then ever more dots to a dash.
  const dashes = (round) => ["none", "6 3", "2 3"][round] ?? `7 3${" 1.5 3".repeat(round - 2)}`;
  const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
  const plain = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
  const percent = (share) => (100 * share).toFixed(1);
  const amount = (cost) => (cost >= 1e9 ? cost.toExponential(2) : plain.format(cost));

  const html = (tag, ...children) => {
    const element = document.createElement(tag);
    element.append(...children);
    return element;
  };
  const shape = (parent, tag, attributes, text = "") => {
    const element = document.createElementNS(plot.namespaceURI, tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.textContent = text;
    return parent.appendChild(element);
  };
  const ticks = (low, high, most) => {
    const unit = 10 ** Math.floor(Math.log10((high - low) / most));
    const step = unit * [1, 2, 5, 10].find((each) => (high - low) / (each * unit) <= most);
    const first = Math.ceil(low / step);
    return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, n) => (first + n) * step);
  };

  // An arm keeps its colour, and those that the page opens with have the colours of its figures.
  const order = [...new Set([...data.shown, ...data.arms.map((arm) => arm.name)])];
  for (const arm of data.arms) {
    const place = order.indexOf(arm.name);
    arm.stroke = {
      stroke: data.colours[place % data.colours.length],
      "stroke-dasharray": dashes(Math.floor(place / data.colours.length)),
      "stroke-width": 2,
      fill: "none",
    };
    arm.box = Object.assign(html("input"), { type: "checkbox", autocomplete: "off" });
    arm.box.checked = data.shown.includes(arm.name);
    const label = part("arms").appendChild(html("label", arm.box));
    shape(shape(label, "svg", { width: 28, height: 8 }), "path", { d: "M0 4H28", ...arm.stroke });
    label.append(html("span", arm.name));
  }
  part("benchmark").append(...data.benchmarks.map((name, index) => new Option(name, index)));
  part("cost").append(...data.costs.map((name, index) => new Option(name, index)));

  const draw = () => {
    const costName = data.costs[part("cost").value];
    const hasBands = part("bands").checked;
    const isMeasured = (arm) => arm.costs[part("cost").value].length > 0;
    for (const arm of data.arms) arm.box.disabled = !isMeasured(arm);
    const curves = data.arms
      .filter((arm) => arm.box.checked && isMeasured(arm))
      .map((arm) =>
        arm.accuracies[part("benchmark").value].map((accuracy, index) => ({
          arm,
          cost: arm.costs[part("cost").value][index],
          ...accuracy,
        })),
      );
    const points = curves.flat();
    const width = Math.max(260, plot.parentElement.clientWidth);
    const height = Math.min(400, 0.85 * width);
    const levels = points.flatMap((point) => (hasBands ? [point.low, point.high] : [point.mean]));
    const low = levels.length ? Math.max(0, Math.min(...levels) - 0.02) : 0;
    const high = levels.length ? Math.min(1, Math.max(...levels) + 0.02) : 1;
    const furthest = Math.max(0, ...points.map((point) => point.cost)) || 1;
    const x = (cost) => margin.left + ((width - margin.left - margin.right) * cost) / furthest;
    const y = (share) => margin.top + ((height - margin.top - margin.bottom) * (high - share)) / (high - low);

    plot.replaceChildren();
    plot.setAttribute("viewBox", `0 0 ${width} ${height}`);
    for (const level of ticks(low, high, 7)) {
      shape(plot, "path", { d: `M${x(0)} ${y(level)}H${x(furthest)}`, class: "grid" });
      shape(plot, "text", { x: x(0) - 7, y: y(level) + 4, "text-anchor": "end" }, `${+percent(level)}%`);
    }
    for (const cost of ticks(0, furthest, width / 90)) {
      shape(plot, "text", { x: x(cost), y: y(low) + 18, "text-anchor": "middle" }, compact.format(cost));
    }
    shape(plot, "text", { x: x(furthest / 2), y: height - 4, "text-anchor": "middle" }, costName);
    for (const curve of curves) {
      const { stroke } = curve[0].arm;
      const along = (key) => curve.map((point) => `${x(point.cost)},${y(point[key])}`);
      if (hasBands) {
        const outline = [...along("low"), ...along("high").reverse()].join(" ");
        shape(plot, "polygon", { points: outline, fill: stroke.stroke, opacity: 0.1 });
      }
      shape(plot, "polyline", { points: along("mean").join(" "), ...stroke });
      for (const point of curve) {
        point.dot = shape(plot, "circle", { cx: x(point.cost), cy: y(point.mean), r: 3, fill: stroke.stroke });
      }
    }

    const interval = (point) => `${percent(point.low)} to ${percent(point.high)}`;
    plot.onpointermove = plot.onpointerdown = (event) => {
      const frame = plot.getBoundingClientRect();
      const distance = (point) =>
        Math.hypot(frame.left + x(point.cost) - event.clientX, frame.top + y(point.mean) - event.clientY);
      const [nearest] = [...points].sort((a, b) => distance(a) - distance(b));
      if (!nearest) return;
      for (const point of points) point.dot.setAttribute("r", point === nearest ? 6 : 3);
      part("readout").textContent =
        `${nearest.arm.name}: ${percent(nearest.mean)}% (95% interval ${interval(nearest)}). ` +
        `${costName}: ${amount(nearest.cost)}.`;
    };
    const row = (tag, cells) => html("tr", ...cells.map((text) => html(tag, text)));
    part("values").tHead.replaceChildren(row("th", ["Arm", costName, "Accuracy, %", "95% interval"]));
    part("values").tBodies[0].replaceChildren(
      ...points.map((point) => row("td", [point.arm.name, amount(point.cost), percent(point.mean), interval(point)])),
    );
  };

  for (const [name, isTicked] of [["all", true], ["none", false]]) {
    part(name).addEventListener("click", () => {
      for (const arm of data.arms) arm.box.checked = isTicked;
      draw();
    });
  }
  const explorer = document.getElementById("explorer");
  explorer.hidden = false;
  explorer.addEventListener("change", draw);
  addEventListener("resize", draw);
  // The fixed figures stand in for this chart, and are open when no script runs.
  document.getElementById("fixed-curves")?.removeAttribute("open");
  draw();
}
