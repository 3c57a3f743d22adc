// The API's reference, written out from its OpenAPI description.

import { getJson, ROOT } from "./api.js";
import { download, fill, h } from "./dom.js";
import { button, heading, loaded, table } from "./parts.js";
import { offerThemes } from "./theme.js";

/** A description from OpenAPI, in which backticks mark code. */
const inline = (text) =>
  text.split("`").map((piece, index) => (index % 2 ? h("code", piece) : piece));

const between = (items, word) => items.flatMap((item, place) => (place ? [word, item] : [item]));

function type(schema = {}) {
  if (schema.$ref) {
    const name = schema.$ref.split("/").at(-1);
    return h("a", { href: `#${name}` }, name);
  }
  if (schema.anyOf) return between(schema.anyOf.map(type), " or ");
  if (schema.enum)
    return between(
      schema.enum.map((value) => h("code", `${value}`)),
      ", ",
    );
  if (schema.prefixItems) return ["[", between(schema.prefixItems.map(type), ", "), "]"];
  if (schema.type === "array") return ["list of ", type(schema.items)];
  if (schema.properties)
    return [
      "{",
      between(
        Object.entries(schema.properties).map(([name, each]) => [
          h("code", name),
          ": ",
          type(each),
        ]),
        ", ",
      ),
      "}",
    ];
  if (schema.additionalProperties?.constructor === Object)
    return ["map to ", type(schema.additionalProperties)];
  if (schema.format === "binary") return "file";
  return [
    schema.type ?? "any",
    "minimum" in schema && "maximum" in schema && `, ${schema.minimum} to ${schema.maximum}`,
  ];
}

function fields(entries) {
  const row = ({ name, in: place, required, schema, description }) => [
    [h("code", name), place && h("span.hint", ` ${place}`)],
    type(schema),
    required
      ? "required"
      : (schema.default ?? null) !== null && h("code", JSON.stringify(schema.default)),
    inline(description ?? schema.description ?? ""),
  ];
  return entries.length > 0 && table(["Name", "Type", "Default", "Meaning"], entries.map(row));
}

const contents = (content = {}) =>
  between(
    Object.entries(content).map(([media, { schema }]) => [h("code", media), " ", type(schema)]),
    " or ",
  );

const routeName = ({ method, path }) => [h("span.id", method.toUpperCase()), " ", path];

function route(operation) {
  const { operationId, description = "", parameters = [], requestBody, responses } = operation;
  const alike = Map.groupBy(Object.entries(responses), ([, { content }]) =>
    JSON.stringify(content),
  );
  const line = (name, content) => [h("dt", name), h("dd", contents(content))];
  return h(
    "section.card.prose",
    { id: operationId },
    h("h2", routeName(operation)),
    h("p", inline(description)),
    fields(parameters),
    h(
      "dl",
      requestBody && line("Body", requestBody.content),
      [...alike.values()].map((same) =>
        line(same.map(([status]) => status).join(", "), same[0][1].content),
      ),
    ),
  );
}

function shape([name, { description, properties = {}, required = [] }]) {
  const entries = Object.entries(properties).map(([key, schema]) => ({
    name: key,
    schema,
    required: required.includes(key),
  }));
  return h(
    "section.card.prose",
    { id: name },
    h("h2", name),
    description && h("p", inline(description)),
    fields(entries),
  );
}

async function reference() {
  const spec = await getJson("docs.json");
  const operations = Object.entries(spec.paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, operation]) => ({ path, method, ...operation })),
  );
  const save = () => download(new Blob([JSON.stringify(spec, null, 1)]), "docs.json");
  return h(
    "div.reference",
    h(
      "nav",
      { "aria-label": "Routes" },
      operations.map((each) => h("a", { href: `#${each.operationId}` }, routeName(each))),
    ),
    h(
      "div.stack",
      heading(
        `API ${spec.info.version}`,
        inline(spec.info.description),
        button("Download OpenAPI", save),
      ),
      h(
        "pre",
        `curl --data-binary @image.png "${ROOT}predict?model=MODEL"\n# If the server has keys, add: -H "Authorization: Bearer KEY"`,
      ),
      operations.map(route),
      h("h1", "Objects"),
      Object.entries(spec.components.schemas).map(shape),
    ),
  );
}

offerThemes(document.getElementById("theme"));
fill(document.getElementById("reference"), loaded("Loading", reference));
