// A group's tasks as a dependency graph with live states.
//
// A graph that is far wider than the pane is shown as a stack of its layers, in which each task
// names its dependencies.

import { createSubagentLink } from "../detail/text.js";
import { createElement, createSvgElement, renderIfChanged } from "../dom.js";
import { getCategory, getStateTraits, renderBadge } from "../states.js";
import { layOutGraph } from "./layout.js";
import { listTasks } from "./report.js";

const ROW_HEIGHT_PX = 48;
const LINE_HEIGHT_PX = 16;
const CHARACTER_WIDTH_PX = 8.5; // of a name, with a share of the node's padding
const EDGE_GAP_PX = 36;
const MIN_COLUMN_PX = 160;
const MAX_COLUMN_PX = 230;
const MAX_OVERFLOW_RATIO = 1.75;

const compareNames = new Intl.Collator("en", { numeric: true }).compare;

export function renderGraph(parent, report, store) {
  const tasks = listTasks(report)
    .map(({ name, after = [] }) => ({ name, after }))
    .sort((first, second) => compareNames(first.name, second.name));
  parent.className = "graph";
  renderIfChanged(parent, [tasks, parent.clientWidth], () =>
    createGraph(tasks, parent.clientWidth),
  );
  for (const node of parent.querySelectorAll(".node")) {
    const view = store.get(node.dataset.opens);
    if (!view) continue;
    const tone = getCategory(view) === "asking" ? "ask" : getStateTraits(view.state).tone;
    node.className = `node ${tone}`;
    renderBadge(node.querySelector(".badge"), view.state);
  }
}

function createGraph(tasks, availableWidth) {
  const { layers, height, isolatedNames } = layOutGraph(tasks);
  const dependencies = new Map(tasks.map(({ name, after }) => [name, after]));
  const createNamedNode = (name) => createNode(name, dependencies.get(name));
  const createGrid = (title, names) =>
    createElement(
      "section",
      createElement("h3", title),
      createElement("div.nodes", names.map(createNamedNode)),
    );
  const fittedWidth = (availableWidth + EDGE_GAP_PX) / layers.length;
  const columnWidth = Math.min(Math.max(fittedWidth, MIN_COLUMN_PX), MAX_COLUMN_PX);
  const connectedPart =
    columnWidth / fittedWidth > MAX_OVERFLOW_RATIO
      ? layers.map((layer, index) =>
          createGrid(
            `Step ${index + 1}`,
            layer.flatMap(({ name }) => name ?? []),
          ),
        )
      : layers.length && createDiagram(layers, height, columnWidth, createNamedNode);
  return createElement(
    "div",
    connectedPart,
    isolatedNames.length && createGrid("Independent tasks", isolatedNames),
  );
}

function createNode(name, dependencies) {
  const dependencyText = dependencies.length ? `after ${dependencies.join(", ")}` : "";
  const node = createSubagentLink(name, [
    createElement("b", name),
    createElement("span.badge"),
    dependencyText && createElement("small", dependencyText),
  ]);
  return Object.assign(node, { className: "node", title: `${name} ${dependencyText}`.trim() });
}

function createDiagram(layers, height, columnWidth, createNamedNode) {
  const nodeWidth = columnWidth - EDGE_GAP_PX;
  // A name may take two lines. The rows get taller only if one is likely to.
  const wrapsName = layers.flat().some(({ name }) => name?.length * CHARACTER_WIDTH_PX > nodeWidth);
  const rowHeight = ROW_HEIGHT_PX + (wrapsName ? LINE_HEIGHT_PX : 0);
  const svg = createSvgElement("svg", { "aria-hidden": true });
  const diagram = createElement("div.diagram", svg);
  diagram.style.setProperty("--name-lines", wrapsName ? 2 : 1);
  diagram.style.width = `${layers.length * columnWidth - EDGE_GAP_PX}px`;
  diagram.style.height = `${height * rowHeight}px`;
  for (const [index, layer] of layers.entries()) {
    const left = index * columnWidth;
    for (const vertex of layer) {
      const y = vertex.y * rowHeight;
      vertex.paths = vertex.targets.map((target) => {
        const [start, middle, end] = [0, 0.5, 1].map(
          (part) => left + nodeWidth + part * EDGE_GAP_PX,
        );
        const targetY = target.y * rowHeight;
        const curve = `C${middle} ${y} ${middle} ${targetY} ${end} ${targetY}`;
        const arrowhead = target.name ? "m-4 -3l4 3l-4 3" : "";
        const d = `M${vertex.name ? start : left} ${y}H${start}${curve}${arrowhead}`;
        return svg.appendChild(createSvgElement("path", { d }));
      });
      if (!vertex.name) continue;
      const node = diagram.appendChild(createNamedNode(vertex.name));
      Object.assign(node.style, { left: `${left}px`, top: `${y}px`, width: `${nodeWidth}px` });
      for (const type of ["pointerenter", "focus"])
        node.addEventListener(type, () => highlightEdges(svg, vertex));
    }
  }
  return createElement("div.viewport", diagram);
}

/** Highlight the edges that begin or end at `vertex`, and no others. */
function highlightEdges(svg, vertex) {
  const listOutgoing = ({ paths, targets }) => [
    ...paths,
    ...targets.filter((target) => !target.name).flatMap(listOutgoing),
  ];
  const listIncoming = (target) =>
    target.sources.flatMap((source) => [
      source.paths[source.targets.indexOf(target)],
      ...(source.name ? [] : listIncoming(source)),
    ]);
  for (const path of svg.querySelectorAll(".highlighted")) path.classList.remove("highlighted");
  for (const path of [...listOutgoing(vertex), ...listIncoming(vertex)])
    svg.appendChild(path).classList.add("highlighted");
}
