// Filters the list by state category, project, group and search terms.

import { catalog } from "../data/catalog.js";
import { createElement, getElement, reconcile, renderOptions, setText } from "../dom.js";
import * as format from "../format.js";
import { getProjectLabels, isUnder } from "../paths.js";
import { getCategory, getStateTraits } from "../states.js";
import { urlState } from "../url-state.js";

const searchTextCache = new WeakMap();

function getSearchText(view) {
  if (!searchTextCache.has(view)) {
    const { name, state, project, group, task, branch } = view;
    const parts = [name, state, getStateTraits(state).label, project, group, task, branch];
    searchTextCache.set(view, parts.join(" ").toLowerCase());
  }
  return searchTextCache.get(view);
}

/** A `word` that is a directory of `views` matches as `status --dir` does; any other, as text. */
function createWordPredicate(word, views) {
  const path = word.replace(/^~(?=\/|$)/, () => catalog.user_home).replace(/(.)\/$/, "$1");
  const isInDirectory = (view) => isUnder(view.project, path) || view.dir === path;
  if (path.startsWith("/") && views.some(isInDirectory)) return isInDirectory;
  const text = path.toLowerCase();
  return (view) => getSearchText(view).includes(text);
}

/** Return the `views` that match the project, group and search terms, in any state. */
function getCandidates(views) {
  const { project, group, filter } = urlState;
  const words = filter.split(/\s+/).filter(Boolean);
  const predicates = words.map((word) => createWordPredicate(word, views));
  return views.filter(
    (view) =>
      (!project || isUnder(view.project, project)) &&
      (!group || view.group === group) &&
      predicates.every((predicate) => predicate(view)),
  );
}

const createCategoryPredicate = (category) => (view) => !category || getCategory(view) === category;

export const filterViews = (views) =>
  getCandidates(views).filter(createCategoryPredicate(urlState.show));

export const listGroups = (views) =>
  [...new Set(views.map((view) => view.group))].filter(Boolean).sort();

export class Filter {
  #form = getElement("filters");

  /** `onChange(changes, isTextInput)` receives the changes to apply to `urlState`. */
  constructor(onChange) {
    this.#form.addEventListener("input", ({ target }) => {
      onChange({ [target.name]: target.value }, target.type === "search");
    });
    this.#form.addEventListener("submit", (event) => event.preventDefault());
  }

  /** Render the filter controls for `urlState`, and return the matching `views`. */
  render(views) {
    const candidates = getCandidates(views);
    this.#renderCategories(candidates);
    this.#renderChoices("project", "All projects", getProjectLabels(views));
    this.#renderChoices("group", "All groups", new Map(listGroups(views).map((name) => [name])));
    const searchInput = this.#form.elements.filter;
    if (searchInput.value !== urlState.filter) searchInput.value = urlState.filter;
    return candidates.filter(createCategoryPredicate(urlState.show));
  }

  focus() {
    this.#form.elements.filter.focus();
    this.#form.elements.filter.select();
  }

  #renderCategories(views) {
    reconcile(getElement("categories"), Object.entries({ "": "All", ...catalog.categories }), {
      key: ([value]) => value,
      create: ([value, label]) => {
        const radio = Object.assign(createElement("input"), { type: "radio", name: "show", value });
        return createElement(`label.${value || "all"}`, radio, label, " ", createElement("b"));
      },
      update: (label, [value]) => {
        const total = views.filter(createCategoryPredicate(value)).length;
        label.control.checked = value === urlState.show;
        label.classList.toggle("some", total > 0);
        setText(label.querySelector("b"), format.formatNumber(total));
      },
    });
  }

  /** A value of `labels` that has no label is its own label. */
  #renderChoices(key, defaultLabel, labels) {
    const select = this.#form.elements[key];
    const values = [...new Set(labels.keys()).add(urlState[key])].filter(Boolean);
    const choices = values.map((value) => [labels.get(value) ?? value, value]);
    renderOptions(select, [[defaultLabel, ""], ...choices], urlState[key]);
    select.hidden = !values.length;
  }
}
