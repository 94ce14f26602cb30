// The dialog that shows the whole of a large key or value.

import { el } from "../dom.js";
import { bytes, hexDump, indented, visible } from "../format.js";
import { dialog } from "../forms.js";
import { call } from "../session.js";
import { notice } from "../widgets.js";

const BLOCK_LENGTH = 50_000;
const LONGEST_INDENTED = 4_000_000;
const LONGEST_DUMP_BYTES = 4_000_000; // a dump takes five characters for each byte
const BINARY = /[\0-\x08\x0b\x0c\x0e-\x1f]/;
const PAIRS = Array.from({ length: 256 }, (_, byte) => byte.toString(16).padStart(2, "0"));

function asText(data) {
  try {
    const text = new TextDecoder("utf-8", { fatal: true }).decode(data);
    return BINARY.test(text) ? null : text;
  } catch {
    return null;
  }
}

/** The browser lays out only the blocks that are in view. They end with a line where they can. */
function blocks(text) {
  const found = [];
  for (let start = 0; start < text.length; ) {
    const most = text.slice(start, start + BLOCK_LENGTH).replace(/[\ud800-\udbff]$/, "");
    const isLast = start + most.length === text.length;
    const block = isLast ? most : most.slice(0, most.lastIndexOf("\n") + 1 || undefined);
    found.push(el("span.block", block));
    start += block.length;
  }
  return found;
}

function content(data) {
  const text = asText(data);
  const size = el("p.faint", bytes(data.length));
  if (text != null) {
    const shown = visible(text.length > LONGEST_INDENTED ? text : indented(text));
    return [size, el("pre.everything", { tabindex: 0 }, blocks(shown))];
  }
  const hex = Array.from(data.subarray(0, LONGEST_DUMP_BYTES), (byte) => PAIRS[byte]).join("");
  return [
    size,
    data.length > LONGEST_DUMP_BYTES &&
      notice("warn", `These are the first ${bytes(LONGEST_DUMP_BYTES)}. Download it for the rest.`),
    el("pre.everything.dump", { tabindex: 0 }, blocks(hexDump(hex))),
  ];
}

export async function openWhole(title, url) {
  const { show } = dialog({ title, large: true });
  show(el("p.faint", "Loading…"));
  const [response, body] = await call(url)
    .then(async (answer) => [answer, new Uint8Array(await answer.arrayBuffer())])
    .catch(() => []);
  if (response?.ok) show(content(body));
  else show(notice("bad", (body && asText(body)) || "The broker does not answer."));
}
