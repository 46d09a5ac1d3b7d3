// Runs one shell line under the Anthropic Sandbox Runtime, and hands it descriptor 3.
// The `srt` command would not do: it drops that descriptor, and cannot allow all network.
import { spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { pathToFileURL } from "node:url";

const { library, settings, line } = JSON.parse(readFileSync(4, "utf8"));

// srt leaves placeholders in the current folder and grants parts of the home folder. No command
// can see this one, nor the sockets of srt's own proxy in it, since each has its own /dev.
const folder = mkdtempSync("/dev/shm/ringfence-srt-");
process.on("exit", () => rmSync(folder, { recursive: true, force: true }));
process.chdir(folder);
process.env.HOME = process.env.TMPDIR = folder;

try {
  const { SandboxManager } = await import(pathToFileURL(library));
  await SandboxManager.initialize(settings);
  spawnSync(await SandboxManager.wrapWithSandbox(line), { shell: true, stdio: [0, 1, 2, 3] });
  await SandboxManager.reset();
} catch (error) {
  console.error(`srt: ${String(error.message).replaceAll("\n", " ")}`);
}
process.exit();
