import { h } from "./view.js";

const CIRCLE = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18z";
const PATHS = {
  box: "M12 3 4 7.2v9.6L12 21l8-4.2V7.2zM4 7.2l8 4.3 8-4.3M12 11.5V21",
  inbox: "M3.5 13.5 6 5h12l2.5 8.5V19h-17zM3.5 13.5H9l1 2.5h4l1-2.5h5.5",
  bell: "M6 16.5V10a6 6 0 0 1 12 0v6.5l1.5 1.5h-15zM10 21h4",
  layers: "m12 3.5 9 4.5-9 4.5L3 8zM3 12.2l9 4.5 9-4.5M3 16.4l9 4.5 9-4.5",
  shield: "M12 3 4.5 6v6c0 4.5 3 7.5 7.5 9 4.5-1.5 7.5-4.5 7.5-9V6zM9 12l2.2 2.2L15.2 10",
  people: "M9 4.5a3.5 3.5 0 1 0 0 7 3.5 3.5 0 0 0 0-7zM2.5 19.5c.5-3 3-4.5 6.5-4.5s6 1.5 6.5 4.5M16 5a3.3 3.3 0 0 1 0 6M18.5 15.3c1.7.7 2.7 2 3 4.2",
  key: "M8 11a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9zM11.2 12.3 20 3.5M16.5 7l3 3",
  code: "m8.5 7-5 5 5 5M15.5 7l5 5-5 5",
  terminal: "m5 7 5 5-5 5M12.5 17.5H19",
  globe: `${CIRCLE}M3 12h18M12 3c-5 5-5 13 0 18M12 3c5 5 5 13 0 18`,
  blocked: `${CIRCLE}M5.7 5.7l12.6 12.6`,
  file: "M6 3h8l4.5 4.5V21H6zM13.5 3v5h5",
  clock: `${CIRCLE}M12 7v5l3.2 2`,
  info: `${CIRCLE}M12 11v5.5M12 7.7v.1`,
  warning: "M12 4 2.8 20h18.4zM12 10v4.5M12 17.3v.1",
  check: "m5 12.5 4.5 4.5L19 7.5",
  cross: "m6 6 12 12M18 6 6 18",
  dash: "M6 12h12",
  plus: "M12 5v14M5 12h14",
  play: "M7 4.5v15L19 12z",
  pause: "M8.5 5v14M15.5 5v14",
  stop: "M6.5 6.5h11v11h-11z",
  search: "M10.5 4a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13zM15.3 15.3 20 20",
  back: "m14.5 5.5-6.5 6.5 6.5 6.5",
  forward: "m9.5 5.5 6.5 6.5-6.5 6.5",
  order: "M8 19V5M4.5 8.5 8 5l3.5 3.5M16 5v14M12.5 15.5 16 19l3.5-3.5",
  download: "M12 4v11M7.5 11l4.5 4.5 4.5-4.5M5 20h14",
  copy: "M9 9h11v11H9zM5.5 15H4V4h11v1.5",
  theme: `${CIRCLE}M12 3v18M12 7h7.4M12 12h9M12 17h7.4`,
  keyboard: "M3 6h18v12H3zM7 10h.1M10.3 10h.1M13.6 10h.1M17 10h.1M8 14.5h8",
  leave: "M10 4H5v16h5M15 7.5l4.5 4.5-4.5 4.5M19.5 12H9.5",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export const icon = (name) => h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: PATHS[name] }));
