// Finds the ringfence to start. It runs outside the sandbox, so the model must have no say in it.

import { accessSync, constants, existsSync, readFileSync, realpathSync, statSync } from "node:fs";
import { homedir, tmpdir } from "node:os";
import { basename, delimiter, dirname, isAbsolute, join, resolve, sep } from "node:path";
import { fileURLToPath } from "node:url";

export const FIX = "Run `ringfence install pi` in a terminal, then try again.";

/** The command line of ringfence. What the user chose comes first, and never falls through. */
export function locate(cwd: string): string[] {
  const named = process.env.RINGFENCE_BIN;
  if (named) {
    if (isAbsolute(named) && isProgram(named)) return isolated(named);
    throw new Error(`RINGFENCE_BIN must be the full path of ringfence, and ${named} is not.`);
  }
  const record = join(homedir(), ".pi", "agent", "ringfence.json");
  if (existsSync(record)) return recorded(record);

  // Whoever could write to the checkout that the user linked could as well change this file.
  const here = dirname(realpathSync(fileURLToPath(import.meta.url)));
  const beside = resolve(here, "../../.venv/bin/ringfence");
  if (existsSync(resolve(here, "../../src/ringfence")) && isProgram(beside))
    return isolated(beside);

  const writable = writableFolders(cwd);
  const isExposed = (path: string) =>
    writable.some((folder) => spellings(path).some((each) => isWithin(each, folder)));
  const found = (process.env.PATH ?? "")
    .split(delimiter)
    .filter((folder) => isAbsolute(folder))
    .map((folder) => join(folder, "ringfence"))
    .filter(isProgram);
  const safe = found.find((path) => !isExposed(path) && !isExposed(isolated(path)[0]));
  if (safe) return isolated(safe);
  const why = found.length
    ? `${found[0]} was passed over, since the model's commands could have written it.`
    : "It is not on PATH.";
  throw new Error(`${why} ${FIX}`);
}

function recorded(path: string): string[] {
  try {
    const { version, command } = JSON.parse(readFileSync(path, "utf8").trim());
    if (version === 1 && Array.isArray(command) && isAbsolute(command[0])) return command;
  } catch {
    // reported below
  }
  throw new Error(`${path} cannot be understood. ${FIX}`);
}

/** Runs a Python script so that PYTHONPATH cannot make it import from the workspace. */
function isolated(program: string): string[] {
  const head = readFileSync(program).toString("utf8", 0, 4096);
  // The second form is what installers write when the path is long or holds a space.
  const python =
    /^#!(\/\S*\/python[\d.]*)\s/.exec(head) ??
    /^#!\/bin\/sh\n'''exec' ["']?(\/[^"'\n]*\/python[\d.]*)["' ]/.exec(head);
  return python ? [python[1], "-E", "-P", program] : [program];
}

/** As the engine finds it: the nearest folder upward that holds .git, else `cwd`. */
export function workspaceOf(cwd: string): string {
  for (let folder = realpathSync(cwd); ; folder = dirname(folder)) {
    if (existsSync(join(folder, ".git"))) return folder;
    if (folder === dirname(folder)) return realpathSync(cwd);
  }
}

/** All that commands may write, or more: the settings are searched as text, trusted or not. */
function writableFolders(cwd: string): string[] {
  const workspace = workspaceOf(cwd);
  const folders = ["/tmp", tmpdir()];
  // The home folder is never writable merely by being the workspace.
  if (!spellings(homedir()).some((home) => isWithin(home, workspace))) folders.push(workspace);
  for (const file of [join(homedir(), ".pi/agent"), join(workspace, ".pi")]) {
    folders.push(
      ...writeGrants(join(file, "settings.json")).map((each) => resolve(workspace, each)),
    );
  }
  return folders.flatMap(spellings);
}

function writeGrants(file: string): string[] {
  if (!existsSync(file) || !statSync(file).isFile()) return [];
  const text = readFileSync(file, "utf8").replaceAll("\0", ""); // enough for UTF-16
  const list = /"allowWrite"\s*:\s*\[((?:"(?:[^"\\]|\\.)*"|[^"\]])*)/.exec(text)?.[1] ?? "";
  return [...list.matchAll(/"((?:[^"\\]|\\.)*)"/g)].map(([, path]) =>
    path.replace(/\\(.)/g, "$1").replace(/^~(?=\/|$)/, homedir()),
  );
}

/** A path as written, with the links in its folder followed, and with all links followed. */
function spellings(path: string): string[] {
  if (!existsSync(path)) return [path];
  return [path, join(realpathSync(dirname(path)), basename(path)), realpathSync(path)];
}

function isWithin(path: string, folder: string): boolean {
  return path === folder || path.startsWith(folder.endsWith(sep) ? folder : folder + sep);
}

function isProgram(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}
