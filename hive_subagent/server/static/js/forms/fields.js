// Generates form fields from the JSON Schemas of a request's arguments, and parses their values.

import { CONSENTS } from "../consents.js";
import { ApiError } from "../data/api.js";
import { getArgumentSchemas } from "../data/catalog.js";
import { createElement } from "../dom.js";

const UNITS = { usd: "$", s: "seconds" };
// The page tracks runs through events, so it never needs a blocking request.
const OMITTED_ARGUMENTS = ["wait_s"];

const fieldSchemas = new WeakMap();

export const getFields = (form) => [...form.querySelectorAll("[name]")];

const splitLines = (text) => text.split("\n").filter((line) => line.trim());

function parsePair(line) {
  const [name, ...value] = line.split("=");
  if (!value.length) throw new SyntaxError(`write ${name.trim()}=value`);
  return [name.trim(), value.join("=")];
}

const createTextarea = (placeholder) =>
  Object.assign(createElement("textarea"), { rows: 1, placeholder });

const createSelect = (choices) =>
  createElement(
    "select",
    [["Default", ""], ...choices].map((choice) => new Option(...choice)),
  );

/** Create a checkbox per consent. The fieldset's `value` has a line for each checked one. */
function createConsentFieldset({ items }) {
  const checkboxes = items.enum.map((value) =>
    Object.assign(createElement("input"), { type: "checkbox", value }),
  );
  const labels = checkboxes.map((checkbox) => {
    const { label, hint } = CONSENTS[checkbox.value];
    return createElement("label.check", checkbox, label, createElement("small", hint));
  });
  const legend = createElement("legend", "Consent for merging");
  return Object.defineProperty(createElement("fieldset.consents.wide", legend, labels), "value", {
    get: () => checkboxes.flatMap(({ checked, value }) => (checked ? value : [])).join("\n"),
    set: (text) => {
      for (const checkbox of checkboxes) checkbox.checked = text.includes(checkbox.value);
    },
  });
}

// For each value type, how to create its control and parse the control's text.
const FIELD_TYPES = {
  choice: {
    create: (schema) => createSelect(schema.enum.map((value) => [value, value])),
    parse: String,
  },
  // Not a checkbox: the project's settings can make either value the default.
  boolean: {
    create: () =>
      createSelect([
        ["Yes", "true"],
        ["No", "false"],
      ]),
    parse: JSON.parse,
  },
  number: {
    create: ({ type, minimum, exclusiveMinimum, maximum }) =>
      Object.assign(createElement("input"), {
        type: "number",
        placeholder: "Default",
        min: minimum ?? exclusiveMinimum ?? "",
        max: maximum ?? "",
        step: type === "integer" ? 1 : "any",
      }),
    parse: (text) => (Number.isNaN(Number(text)) ? text : Number(text)),
  },
  string: { create: () => createTextarea(""), parse: (text) => text.trim() },
  array: {
    create: () => createTextarea("One a line"),
    parse: (text, { items }) =>
      splitLines(text).map((line) => getFieldType(items).parse(line.trim(), items)),
  },
  consents: { create: createConsentFieldset, parse: splitLines },
  pairs: {
    create: () => createTextarea("NAME=value, one a line"),
    parse: (text) => Object.fromEntries(splitLines(text).map(parsePair)),
  },
  json: { create: () => createTextarea("JSON"), parse: (text) => JSON.parse(text) },
};

function getFieldType({ type, enum: choices, items, additionalProperties }) {
  if (items?.enum?.every((value) => value in CONSENTS)) return FIELD_TYPES.consents;
  if (choices) return FIELD_TYPES.choice;
  if (additionalProperties?.type === "string") return FIELD_TYPES.pairs;
  return FIELD_TYPES[type === "integer" ? "number" : type] ?? FIELD_TYPES.json;
}

const unwrapNullable = ({ anyOf = [], ...schema }) => ({
  ...anyOf.find(({ type }) => type !== "null"),
  ...schema,
});

/** Convert an argument `name` to a label: `max_cost_usd` becomes "Max cost, $". */
export function formatLabel(name) {
  const words = name.split("_");
  const unit = UNITS[words.at(-1)] && `, ${UNITS[words.pop()]}`;
  return words.join(" ").replace(/^./, (initial) => initial.toUpperCase()) + (unit ?? "");
}

/**
 * Add a field to `form` for each argument of `route` not in `excludedNames`. It is appended to the
 * label with a matching `data-for`, or else to `[data-others]`. Existing fields are reused.
 */
export function addFields(form, route, excludedNames = []) {
  for (const [name, rawSchema] of Object.entries(getArgumentSchemas(route))) {
    if ([...OMITTED_ARGUMENTS, ...excludedNames].includes(name)) continue;
    const schema = unwrapNullable(rawSchema);
    const field = form.querySelector(`[name="${name}"]`) ?? addField(form, name, schema);
    fieldSchemas.set(field, schema);
  }
}

function addField(form, name, schema) {
  const field = Object.assign(getFieldType(schema).create(schema), { name, spellcheck: false });
  const existingLabel = form.querySelector(`[data-for="${name}"]`);
  if (existingLabel) {
    existingLabel.append(field);
  } else if (field.matches("fieldset")) {
    form.querySelector("[data-others]").append(field);
  } else {
    const hint =
      schema.description && createElement("small", schema.description.replaceAll("`", ""));
    form
      .querySelector("[data-others]")
      .append(createElement("label", formatLabel(name), field, hint));
  }
  return field;
}

/** Append `value` to an array field, or `value=` to a pairs field. Overwrite any other field. */
export function addValue(field, value) {
  const fieldType = getFieldType(fieldSchemas.get(field));
  const existingLines = [FIELD_TYPES.array, FIELD_TYPES.pairs].includes(fieldType)
    ? splitLines(field.value)
    : [];
  field.value = [
    ...new Set([...existingLines, fieldType === FIELD_TYPES.pairs ? `${value}=` : `${value}`]),
  ].join("\n");
}

/** Return the parsed values of the non-empty fields of `form`. */
export function getFormValues(form) {
  const nonEmptyFields = getFields(form).filter(
    (field) => fieldSchemas.has(field) && field.value.trim(),
  );
  return Object.fromEntries(nonEmptyFields.map((field) => [field.name, parseField(field)]));
}

function parseField(field) {
  if ("verbatim" in field.dataset) return field.value;
  const schema = fieldSchemas.get(field);
  try {
    return getFieldType(schema).parse(field.value, schema);
  } catch ({ message }) {
    throw new ApiError("invalid", message, { faults: [{ argument: field.name, message }] });
  }
}
