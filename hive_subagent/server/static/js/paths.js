// Path comparison, and short labels for project directories.

/** Return whether `path` is `directory` or is under it. */
export const isUnder = (path, directory) =>
  `${path}/`.startsWith(directory.endsWith("/") ? directory : `${directory}/`);

const getSuffix = (path, segmentCount) => path.split("/").slice(-segmentCount).join("/");

let cachedLabels = new Map();

/**
 * Return a label for each project of `views`, by path: its shortest unique suffix. The label of a
 * project under another one starts with the label of that one.
 */
export function getProjectLabels(views) {
  const paths = new Set(views.map((view) => view.project));
  if (paths.size === cachedLabels.size && paths.isSubsetOf(cachedLabels)) return cachedLabels;
  const sortedPaths = [...paths].sort();
  const findRoot = (path) => sortedPaths.find((other) => isUnder(path, other));
  const roots = sortedPaths.filter((path) => findRoot(path) === path);
  const createLabel = (path) => {
    const root = findRoot(path);
    const isShared = (count) =>
      roots.some((other) => other !== root && getSuffix(other, count) === getSuffix(root, count));
    let segmentCount = 1;
    while (isShared(segmentCount)) segmentCount++;
    return (getSuffix(root, segmentCount) || root) + path.slice(root.length);
  };
  cachedLabels = new Map(sortedPaths.map((path) => [path, createLabel(path)]));
  return cachedLabels;
}
