// The emulator. Its frame has no origin, so it can read no session and reach no network.
// It is no module, since a page with no origin can load none.

"use strict";

{
  /** @param {object} message */
  const tell = (message) => parent.postMessage(message, new URL(location.href).origin);

  if (typeof Terminal === "undefined") {
    tell({ missing: true });
  } else {
    const screen = /** @type {HTMLElement} */ (document.getElementById("screen"));
    const fit = new FitAddon.FitAddon();
    const emulator = new Terminal({
      cursorBlink: true,
      fontSize: 13,
      lineHeight: 1.2,
      scrollback: 5000,
      fontFamily: 'ui-monospace, "SF Mono", "JetBrains Mono", Menlo, Consolas, "DejaVu Sans Mono", monospace',
      theme: { background: "#0b1016", foreground: "#dce4ec", cursor: "#3cc4cf", blue: "#6ea8fe", green: "#5ccf94" },
      linkHandler: { activate() {} },
    });
    emulator.loadAddon(fit);
    emulator.open(screen);
    emulator.attachCustomKeyEventHandler((event) => {
      const leaves = event.key === "Escape" && event.shiftKey;
      if (leaves) tell({ leave: true });
      return !leaves;
    });
    emulator.onData((keys) => tell({ keys }));
    addEventListener("message", ({ source, data }) => source === parent && emulator.write(data, () => tell({ written: true })));
    // A frame has no size until its parent has laid it out, nor while it is hidden.
    let begun = false;
    new ResizeObserver(() => {
      if (!screen.clientWidth) return;
      fit.fit();
      if (begun) return;
      begun = true;
      emulator.onResize((size) => tell({ size }));
      emulator.focus();
      tell({ ready: { cols: emulator.cols, rows: emulator.rows } });
    }).observe(screen);
  }
}
