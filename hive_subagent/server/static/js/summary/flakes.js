// The checks that failed on a merge and then passed on a retry.

import { createCodeText, createSubagentLinks } from "../detail/text.js";
import { createElement, renderIfChanged } from "../dom.js";

/** List each flaky command of `views`, with the subagents on whose merge it failed. */
export function renderFlakes(parent, views) {
  const flakes = views.flatMap(({ name, flaky_checks = [] }) =>
    flaky_checks.map((command) => ({ command, name })),
  );
  parent.hidden = !flakes.length;
  renderIfChanged(parent, flakes, () =>
    createElement(
      "section",
      createElement("h3", "Checks that failed once, then passed"),
      [...Map.groupBy(flakes, (flake) => flake.command)].map(createFlake),
    ),
  );
}

function createFlake([command, flakes]) {
  const links = createSubagentLinks(flakes.map((flake) => flake.name));
  return createElement(
    "div.flake",
    createCodeText(command),
    createElement("p.links", createElement("span.hint", "While merging:"), links),
  );
}
