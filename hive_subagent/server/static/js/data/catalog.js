// State definitions and request schemas, loaded from the daemon instead of being duplicated here.

import { fetchJson } from "./api.js";

export const catalog = { categories: {}, states: {}, paths: {}, user_home: "" };

export async function loadCatalog(signal) {
  const [states, openapi] = await Promise.all(
    ["page/states", "openapi.json"].map((path) => fetchJson(path, { signal })),
  );
  Object.assign(catalog, states.data, { paths: openapi.data.paths });
}

/** Return the JSON Schema of each argument of a POST to `route`. */
export const getArgumentSchemas = (route) =>
  catalog.paths[`/api/${route}`].post.requestBody.content["application/json"].schema.properties;
