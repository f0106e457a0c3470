// Evaluates to a function that describes a value, much as Node's util.inspect does.
(() => {
  "use strict";
  const MAX_DEPTH = 2;
  const MAX_ITEMS = 100;
  const LINE = 72;

  const quote = (text) => `'${JSON.stringify(text).slice(1, -1).replaceAll('\\"', '"').replaceAll("'", "\\'")}'`;
  const keyOf = (key) =>
    typeof key === "symbol" ? `[${String(key)}]` : /^[A-Za-z_$][\w$]*$/.test(key) ? key : quote(key);

  function firstOf(iterable, count, show) {
    const items = [];
    for (const item of iterable) {
      if (items.length === MAX_ITEMS) return [...items, `... ${count - MAX_ITEMS} more items`];
      items.push(show(item));
    }
    return items;
  }

  function propertiesOf(value, show) {
    const keys = Reflect.ownKeys(value).filter((key) => Object.prototype.propertyIsEnumerable.call(value, key));
    return keys.map((key) => {
      const { get, value: held } = Object.getOwnPropertyDescriptor(value, key);
      return `${keyOf(key)}: ${get ? "[Getter]" : show(held)}`;
    });
  }

  function enclose(prefix, open, items, close) {
    if (items.length === 0) return prefix + open + close;
    const line = items.join(", ");
    if (line.length <= LINE && !line.includes("\n")) return `${prefix}${open} ${line} ${close}`;
    return `${prefix}${open}\n  ${items.join(",\n").replaceAll("\n", "\n  ")}\n${close}`;
  }

  function inspect(value, parents) {
    if (typeof value === "string") return quote(value);
    if (typeof value === "bigint") return `${value}n`;
    if (typeof value === "function") {
      const name = value.name || "(anonymous)";
      if (/^class\b/.test(Function.prototype.toString.call(value))) return `[class ${name}]`;
      return value.name ? `[Function: ${name}]` : `[Function ${name}]`;
    }
    if (typeof value !== "object" || value === null) return Object.is(value, -0) ? "-0" : String(value);
    if (value instanceof Error) return `${value.name}: ${value.message}`;
    if (value instanceof Date) return Number.isNaN(value.getTime()) ? "Invalid Date" : value.toISOString();
    if (value instanceof RegExp) return String(value);
    if (parents.includes(value)) return "[Circular]";

    const name = Object.getPrototypeOf(value)?.constructor?.name ?? "[Object: null prototype]";
    if (parents.length > MAX_DEPTH) return `[${name}]`;
    const show = (item) => inspect(item, [...parents, value]);
    if (Array.isArray(value)) return enclose("", "[", firstOf(value, value.length, show), "]");
    if (ArrayBuffer.isView(value) && !(value instanceof DataView)) {
      return enclose(`${name}(${value.length}) `, "[", firstOf(value, value.length, show), "]");
    }
    if (value instanceof Set || value instanceof Map) {
      const each = value instanceof Set ? show : ([key, held]) => `${show(key)} => ${show(held)}`;
      return enclose(`${name}(${value.size}) `, "{", firstOf(value, value.size, each), "}");
    }
    return enclose(name === "Object" ? "" : `${name} `, "{", propertiesOf(value, show), "}");
  }

  return (value) => inspect(value, []);
})();
