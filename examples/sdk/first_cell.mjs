// Runs two cells in a sandbox through the stock E2B SDK. With `caisson serve` running:
//
//     npm install @e2b/code-interpreter
//     eval "$(caisson env)"
//     node first_cell.mjs

import { Sandbox } from "@e2b/code-interpreter";

const sandbox = await Sandbox.create({ timeoutMs: 30_000 });
try {
  await sandbox.runCode("import pandas as pd; squares = pd.Series(range(1, 11)) ** 2");

  // The second cell sees the first one's variables.
  const execution = await sandbox.runCode("print('adding', len(squares), 'squares'); int(squares.sum())");

  if (execution.error) {
    throw new Error(execution.error.traceback);
  }
  process.stdout.write(execution.logs.stdout.join(""));
  for (const result of execution.results) {
    console.log(result.text);
  }
} finally {
  await sandbox.kill();
}
