// Numbers and times, as people read them.

/** @param {number} count */
export function bytes(count) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(count, 1)) / 10));
  const scaled = count / 1024 ** power;
  return `${Number(scaled.toFixed(scaled < 10 ? 1 : 0))} ${units[power]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min`;
  if (whole < 48 * 3600) return `${Number((whole / 3600).toFixed(whole < 36_000 ? 1 : 0))} h`;
  return `${Math.round(whole / 86_400)} days`;
}

/** @param {number} seconds */
export const elapsed = (seconds) => (seconds < 1 ? `${Math.round(seconds * 1000)} ms` : seconds < 10 ? `${seconds.toFixed(1)} s` : duration(seconds));

/** @param {string} time */
export const secondsUntil = (time) => (Date.parse(time) - Date.now()) / 1000;

/** @param {string} time */
export function relative(time) {
  const seconds = secondsUntil(time);
  if (Math.abs(seconds) < 3) return "now";
  return seconds > 0 ? `in ${duration(seconds)}` : `${duration(-seconds)} ago`;
}

const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

/** @param {string | number} time */
export const clock = (time) => CLOCK.format(new Date(time));

/** @param {number} count @param {string} one */
export const counted = (count, one, many = `${one}s`) => `${count.toLocaleString()} ${count === 1 ? one : many}`;

/** Turns a name such as denied_destination into words. @param {string} name */
export const words = (name) => name.charAt(0).toUpperCase() + name.slice(1).replace(/[._]/g, " ");
