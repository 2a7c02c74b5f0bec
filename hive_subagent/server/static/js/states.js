// State traits and badges. A badge has a label and an icon, so it never relies on colour alone.

import { catalog } from "./data/catalog.js";
import { createElement, createSvgElement, renderIfChanged } from "./dom.js";

/** Return the traits of `state`, with a fallback for states logged by an earlier release. */
export const getStateTraits = (state) =>
  catalog.states[state] ?? { label: state, tone: "idle", icon: "stop" };

export const filterStates = (predicate) =>
  Object.keys(catalog.states).filter((state) => predicate(getStateTraits(state)));

/** In any state, a subagent needs the user if it lacks consent or has stalled by itself. */
export function getCategory({ state, needs_consent, missing_consent, stalled }) {
  const { live, category } = getStateTraits(state);
  const needsUser = live ? stalled && state !== "waiting" : needs_consent || missing_consent;
  return needsUser ? "asking" : category;
}

export const isLive = (view) => getStateTraits(view.state).live;

export function createBadge(state) {
  const { label, tone, icon } = getStateTraits(state);
  const svg = createSvgElement("svg", { "aria-hidden": true });
  svg.append(createSvgElement("use", { href: `#i-${icon}` }));
  return createElement(`span.state.${tone}`, svg, label);
}

export const renderBadge = (parent, state) => renderIfChanged(parent, state, createBadge);
