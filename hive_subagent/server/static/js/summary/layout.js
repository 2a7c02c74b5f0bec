// A layered layout of a directed acyclic graph. Edges run from left to right.

const ORDERING_PASS_COUNT = 4;
// An edge that crosses a layer takes this fraction of a node's height there.
const WAYPOINT_HEIGHT = 0.2;

const getMean = (numbers) => numbers.reduce((sum, number) => sum + number, 0) / numbers.length;

/**
 * Lay out `tasks`, each with a `name` and the names in `after`, of which unknown ones are ignored.
 *
 * Return `layers` and `isolatedNames`, the tasks with no edge. A layer is a list of vertices
 * `{ name, y, sources, targets }`, where `y` is the centre in node heights. A vertex without a
 * `name` is a waypoint, through which the edges of one task cross that layer.
 */
export function layOutGraph(tasks) {
  const vertices = createVertices(tasks);
  const isIsolated = ({ sources, targets }) => !sources.length && !targets.length;
  const isolatedNames = vertices.filter(isIsolated).map((vertex) => vertex.name);
  const connectedVertices = vertices.filter((vertex) => !isIsolated(vertex));
  const layers = [];
  let height = 0;
  for (const component of splitComponents(connectedVertices)) {
    const componentLayers = createLayers(component);
    orderLayers(componentLayers);
    const componentHeight = Math.max(...componentLayers.map(getLayerHeight));
    for (const [index, layer] of componentLayers.entries()) {
      positionLayer(layer, height, componentHeight);
      layers[index] = [...(layers[index] ?? []), ...layer];
    }
    height += componentHeight;
  }
  return { layers, height, isolatedNames };
}

function connect(source, target) {
  source.targets.push(target);
  target.sources.push(source);
}

/** Return a vertex per task, with its `depth`. */
function createVertices(tasks) {
  const vertices = new Map(
    tasks.map(({ name }) => [name, { name, depth: 0, sources: [], targets: [] }]),
  );
  for (const { name, after = [] } of tasks) {
    for (const source of new Set(after))
      if (vertices.has(source)) connect(vertices.get(source), vertices.get(name));
  }
  // Kahn's algorithm. A reused name can form a cycle, whose edges are dropped below.
  const inDegrees = new Map(vertices.values().map((vertex) => [vertex, vertex.sources.length]));
  const queue = [...vertices.values()].filter((vertex) => !vertex.sources.length);
  for (const vertex of queue) {
    for (const target of vertex.targets) {
      target.depth = Math.max(target.depth, vertex.depth + 1);
      inDegrees.set(target, inDegrees.get(target) - 1);
      if (!inDegrees.get(target)) queue.push(target);
    }
  }
  for (const vertex of vertices.values()) {
    vertex.sources = vertex.sources.filter((source) => source.depth < vertex.depth);
    vertex.targets = vertex.targets.filter((target) => target.depth > vertex.depth);
  }
  return [...vertices.values()];
}

function splitComponents(vertices) {
  const remaining = new Set(vertices);
  const components = [];
  for (const start of remaining) {
    const component = new Set([start]);
    for (const vertex of component) {
      remaining.delete(vertex);
      for (const neighbour of [...vertex.sources, ...vertex.targets]) component.add(neighbour);
    }
    components.push([...component]);
  }
  return components.sort((first, second) => second.length - first.length);
}

/** Return the vertices by depth, with each long edge routed through waypoints. */
function createLayers(vertices) {
  const layerCount = Math.max(...vertices.map((vertex) => vertex.depth)) + 1;
  const layers = Array.from({ length: layerCount }, () => []);
  const targetsByVertex = new Map(vertices.map((vertex) => [vertex, vertex.targets]));
  for (const vertex of vertices) Object.assign(vertex, { sources: [], targets: [] });
  for (const [vertex, targets] of targetsByVertex) {
    layers[vertex.depth].push(vertex);
    let tail = vertex;
    for (const target of targets.toSorted((first, second) => first.depth - second.depth)) {
      while (tail.depth + 1 < target.depth) {
        const waypoint = { depth: tail.depth + 1, sources: [], targets: [] };
        layers[waypoint.depth].push(waypoint);
        connect(tail, waypoint);
        tail = waypoint;
      }
      connect(tail, target);
    }
  }
  return layers;
}

/** Reduce edge crossings: sort each layer by the mean position of each vertex's neighbours. */
function orderLayers(layers) {
  const assignRanks = (layer) => {
    for (const [index, vertex] of layer.entries()) vertex.rank = (index + 0.5) / layer.length;
  };
  layers.forEach(assignRanks);
  for (let pass = 0; pass < ORDERING_PASS_COUNT; pass++) {
    const isForward = pass % 2 === 1;
    for (const layer of isForward ? layers : layers.toReversed()) {
      for (const vertex of layer) {
        const neighbours = isForward ? vertex.sources : vertex.targets;
        if (neighbours.length) vertex.rank = getMean(neighbours.map(({ rank }) => rank));
      }
      assignRanks(layer.sort((first, second) => first.rank - second.rank));
    }
  }
}

const getVertexHeight = (vertex) => (vertex.name ? 1 : WAYPOINT_HEIGHT);

const getLayerHeight = (layer) => layer.reduce((sum, vertex) => sum + getVertexHeight(vertex), 0);

/** Set each `y` level with the vertex's sources, as far as the band `top` to `top + height` allows. */
function positionLayer(layer, top, height) {
  let [minimumTop, remainingHeight] = [top, getLayerHeight(layer)];
  const centredTop = top + (height - remainingHeight) / 2;
  for (const vertex of layer) {
    const vertexHeight = getVertexHeight(vertex);
    const siblingCount = vertex.sources.length === 1 ? vertex.sources[0].targets.length : 1;
    const preferredTop = vertex.sources.length
      ? getMean(vertex.sources.map(({ y }) => y)) - (siblingCount * vertexHeight) / 2
      : centredTop;
    const vertexTop = Math.min(Math.max(preferredTop, minimumTop), top + height - remainingHeight);
    vertex.y = vertexTop + vertexHeight / 2;
    minimumTop = vertexTop + vertexHeight;
    remainingHeight -= vertexHeight;
  }
}
