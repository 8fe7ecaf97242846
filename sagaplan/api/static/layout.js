// Lays a plan out in layers, so that each step is below all the steps that it depends on.

export const NODE = { width: 196, height: 58 };
const GAP = { across: 20, down: 42, lane: 6 };
const SWEEPS = 4;

/** Return the nodes in topological order, without the edges that a longer path already implies. */
function transitiveReduction(steps) {
  const byId = new Map(steps.map((step) => [step.id, step]));
  const nodes = new Map();
  function visit(id) {
    if (nodes.has(id)) return nodes.get(id);
    const needs = byId
      .get(id)
      .needs.filter((need) => byId.has(need))
      .map(visit);
    const implied = needs.reduce((all, need) => all | need.ancestors, 0n);
    const node = {
      id,
      bit: 1n << BigInt(nodes.size),
      ancestors: needs.reduce((all, need) => all | need.bit, implied),
      needs: needs.filter((need) => !(implied & need.bit)),
      layer: Math.max(-1, ...needs.map((need) => need.layer)) + 1,
      width: NODE.width,
      above: [],
      below: [],
    };
    nodes.set(id, node);
    return node;
  }
  steps.forEach((step) => visit(step.id));
  return [...nodes.values()];
}

/** A long edge gets a lane in each layer that it crosses, shared with other edges to the same step. */
function routeEdges(nodes, layers) {
  const edges = [];
  for (const node of nodes) {
    const lanes = new Map([[node.layer, node]]);
    const link = (upper, lower) => (upper.below.push(lower), lower.above.push(upper));
    for (const need of node.needs) {
      const through = [];
      for (let layer = node.layer - 1; layer > need.layer; layer--) {
        if (!lanes.has(layer)) {
          lanes.set(layer, { layer, width: GAP.lane, above: [], below: [] });
          layers[layer].push(lanes.get(layer));
          link(lanes.get(layer), lanes.get(layer + 1));
        }
        through.unshift(lanes.get(layer));
      }
      link(need, through[0] ?? node);
      edges.push({ from: need, to: node, through });
    }
  }
  return edges;
}

/** Put each node as near to its `targetX` as its neighbours allow. Nodes that collide move as a block. */
function placeLayer(layer) {
  const blocks = [];
  let offset = 0;
  for (const node of layer) {
    node.offset = offset + node.width / 2;
    offset += node.width + GAP.across;
    let block = { sum: node.targetX - node.offset, size: 1 };
    while (blocks.length && blocks.at(-1).sum / blocks.at(-1).size > block.sum / block.size) {
      const left = blocks.pop();
      block = { sum: left.sum + block.sum, size: left.size + block.size };
    }
    blocks.push(block);
  }
  let index = 0;
  for (const { sum, size } of blocks) {
    for (const node of layer.slice(index, (index += size))) node.x = sum / size + node.offset;
  }
}

function sweep(layers, side) {
  for (const layer of layers) {
    for (const node of layer) {
      node.targetX = node[side].length
        ? node[side].reduce((sum, other) => sum + other.x, 0) / node[side].length
        : (node.x ?? 0);
    }
    placeLayer(layer.sort((one, other) => one.targetX - other.targetX));
  }
}

function path({ from, to, through }) {
  let [x, y] = [from.x, from.y + NODE.height];
  let d = `M${x} ${y}`;
  for (const stop of [...through, to]) {
    const middle = (y + stop.y) / 2;
    d += `C${x} ${middle} ${stop.x} ${middle} ${stop.x} ${stop.y - 6}`;
    [x, y] = [stop.x, stop.y + NODE.height];
    d += stop === to ? "v5m-4 -5l4 5l4 -5" : `V${y}`;
  }
  return d;
}

export function layout(steps) {
  const nodes = transitiveReduction(steps);
  const layers = [];
  for (const node of nodes) (layers[node.layer] ??= []).push(node);
  const edges = routeEdges(nodes, layers);
  sweep(layers, "above");
  for (let round = 0; round < SWEEPS; round++) {
    sweep(layers.toReversed(), "below");
    sweep(layers, "above");
  }
  const left = Math.min(...layers.map((layer) => layer[0].x - layer[0].width / 2));
  for (const node of layers.flat()) {
    node.x = Math.round(node.x - left);
    node.y = node.layer * (NODE.height + GAP.down);
  }
  return {
    nodes: layers.flat().filter((node) => node.id),
    edges: edges.map((edge) => ({ from: edge.from.id, to: edge.to.id, d: path(edge) })),
    width: Math.max(...layers.map((layer) => layer.at(-1).x + layer.at(-1).width / 2)),
    height: layers.length * (NODE.height + GAP.down) - GAP.down,
  };
}
