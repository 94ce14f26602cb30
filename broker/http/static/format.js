// Numbers, times and users' text, as people read them.

export const UNKNOWN = "–";

const known = (format) => (value) => (value == null ? UNKNOWN : format(value));
const digits = (value) => value.toLocaleString("en-US", { maximumSignificantDigits: 3 });

export const count = known((value) => value.toLocaleString("en-US"));

export const short = known((value) =>
  value.toLocaleString("en-US", {
    notation: "compact",
    maximumFractionDigits: value >= 100 && value < 1000 ? 0 : 1,
  }),
);

export const bytes = known((value) => {
  const units = ["B", "kB", "MB", "GB", "TB", "PB"];
  let unit = 0;
  for (; value >= 999.5 && unit < units.length - 1; unit++) value /= 1000;
  return `${unit ? digits(value) : Math.round(value)} ${units[unit]}`;
});

export const milliseconds = known((value) =>
  value >= 1000 ? `${digits(value / 1000)} s` : `${digits(Math.round(value * 10) / 10)} ms`,
);

export const perSecond = (format) => known((value) => `${format(value)}/s`);

/** A span of time in its two largest units, such as "3 h 12 min". */
export const duration = known((ms) => {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  const seconds = Math.floor(ms / 1000);
  const parts = [
    [Math.floor(seconds / 86_400), "d"],
    [Math.floor(seconds / 3600) % 24, "h"],
    [Math.floor(seconds / 60) % 60, "min"],
    [seconds % 60, "s"],
  ];
  const first = parts.findIndex(([amount]) => amount);
  const shown = parts.slice(first, first + 2).filter(([amount]) => amount);
  return shown.map(([amount, unit]) => `${count(amount)} ${unit}`).join(" ");
});

/** In the browser's zone, with that day's offset from UTC. A producer may have sent any number. */
export const time = known((timestamp) => {
  const date = new Date(timestamp);
  if (timestamp < 0) return UNKNOWN;
  if (!(date.getUTCFullYear() < 9999)) return String(timestamp);
  const ahead = -date.getTimezoneOffset() * 60_000;
  const local = new Date(date.getTime() + ahead).toISOString().replace("T", " ").slice(0, -1);
  const offset = new Date(Math.abs(ahead)).toISOString().slice(11, 16);
  return `${local} ${ahead ? (ahead < 0 ? "-" : "+") + offset : "UTC"}`;
});

export function escaped(character) {
  const code = character.codePointAt(0).toString(16);
  return code.length > 4 ? `\\u{${code}}` : `\\u${code.padStart(4, "0")}`;
}

/** Spells out the characters that would hide, or would reorder the text around them. */
export function visible(text) {
  return text.replace(
    /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g,
    escaped,
  );
}

/** JSON over several lines. It keeps the tokens, since parsing would round long numbers. */
export function indented(text) {
  try {
    if (typeof JSON.parse(text) !== "object") return text;
  } catch {
    return text;
  }
  let depth = 0;
  const newline = () => "\n" + "  ".repeat(Math.min(depth, 20));
  return text.replace(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
    if (["{", "[", ","].includes(token)) return token + newline();
    if (["}", "]"].includes(token)) return newline() + token;
    return token === ":" ? ": " : token.trim();
  });
}

export const spaced = (hex) => hex.replace(/..(?!$)/g, "$& ");

export function hexDump(hex) {
  const line = (pairs, index) => {
    const codes = pairs.match(/../g).map((pair) => parseInt(pair, 16));
    const ascii = codes.map((code) => (code > 31 && code < 127 ? String.fromCharCode(code) : "."));
    const position = (index * 16).toString(16).padStart(4, "0");
    return `${position}  ${spaced(pairs).padEnd(47)}  ${ascii.join("")}`;
  };
  return hex
    .match(/.{1,32}/g)
    .map(line)
    .join("\n");
}
