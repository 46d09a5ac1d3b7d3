"""Each promise of docs/security.md and docs/network.md, with the ways to take its guards out.

A key is the promise in the page's own words. A removal is the guard's name; its file; the text to
replace, and with what; the test file; and the tests in it that must then fail. Where two lines
do one job, the texts are pairs. Read the tests before you add a removal: they must be harmless
without the guard.
"""

# ruff: noqa: E501
VIEW, INIT, LAUNCHER = (f"jail/namespaces/{name}.py" for name in ("view", "init", "launcher"))
HELPER, BACKEND = (f"jail/namespaces/{name}.py" for name in ("helper", "backend"))
FILESYSTEM, PROTECTED = "jail/test_filesystem.py", "jail/test_protected.py"
ISOLATION, LIMITS = "jail/test_isolation.py", "jail/test_limits.py"
SESSION, APPROVALS, ASKER = (
    f"session/test_{name}.py" for name in ("session", "approvals", "asker")
)
GATE, PROXY, DIAL, SCREEN = (f"net/test_{name}.py" for name in ("gate", "proxy", "dial", "screen"))
GUARDED, TRUST, SECURITY = "files/test_guarded.py", "settings/test_trust.py", "test_security.py"
GUESTS, CODEC = "session/python/test_guests.py", "session/python/test_codec.py"
BLOCK, BLOCKS = "script/runtime/block.py", "script/zexus/test_blocks.py"
BATCH = "cli/test_batch.py"

COMMANDS = {
    "change a file, its mode or its times outside the writable paths": [
        ("read-only mounts", VIEW, '(0 if self._root == "writable" else READ_ONLY)', "0", FILESYSTEM, "nothing_outside and chmod"),
        ("Landlock on writes", INIT, "if abi >= landlock.HAS_WRITES:", "if False:", FILESYSTEM, "second_wall"),
        ("grants through symlinks", "files/rulebook.py", "self._planted(found.links, granted)", "None", FILESYSTEM, "planted"),
        ("a git pointer must be returned", "files/gitfolders.py", "if folder == marker or self._checkout_of(folder) == top:", "if True:", PROTECTED, "not_returned"),
        ("the home folder as workspace", "files/workspace.py", "writable=False, notices", "notices", "cli/test_run.py", "home_folder"),
        ("redirected files", "session/passthrough.py", "(stat.S_IFIFO, stat.S_IFSOCK)", "(stat.S_IFIFO, stat.S_IFREG)", "cli/test_run.py", "redirected_file"),
    ],
    "change a protected path, by writing, renaming a parent, a symlink or a new hard link": [
        ("protected paths", "files/rulebook.py", "self._protected(repository) + ", "", PROTECTED, "hooks_and_config and post"),
        ("pins", VIEW, "in reversed(self._pins):", "in ():", PROTECTED, "swapped"),
        ("pins on symlinks", "jail/plan.py", "*rules.guard_links, ", "", PROTECTED, "symlinked_hooks"),
        ("core.hooksPath", "files/gitfolders.py", '("core", "hookspath")', "()", PROTECTED, "hooks_path"),
        ("included git config", "files/gitfolders.py", '("include", "includeif")', "()", PROTECTED, "hooks_path"),
        ("submodules", "files/gitfolders.py", 'self._add_submodules(f"{folder}/modules")', "pass", PROTECTED, "submodules_and"),
        ("editors' MCP servers", "files/wellknown.py", '".cursor/mcp.json", ', "", "files/test_survey.py", "cursor"),
    ],
    "loosen the next command's policy": [
        ("our settings and state", "files/rulebook.py", "rules += self.deny(path, WRITE, PROTECTED, _OURS)", "pass", PROTECTED, "loosen"),
        ("a named settings file", "settings/layers.py", 'stack.add({"denyWrite": guard}, "file")', "pass", "settings/test_layers.py", "may_not_write"),
        ("an enclosing project's denials", "settings/layers.py", "self._lay_enclosing(stack)", "pass", PROTECTED, "planted_repository"),
    ],
    "read a hidden path or a secret-looking variable": [
        ("hidden paths", "files/rulebook.py", " + self._hidden()", "", FILESYSTEM, "credentials and netrc"),
        ("second mounts", "files/rulebook.py", "(source, *self._copies(source))", "(source,)", "files/test_mounttable.py", "second_mount"),
        ("Landlock's other names for a folder", "jail/landlocked/grants.py", " or (is_folder and self._above_by_identity.get(_identity(path)))", "", "files/test_mounttable.py", "other_name"),
        ("stand-ins without secrets", "files/wellknown.py", ' and not {"@", "?"} & set(address)', "", SECURITY, "stand_in"),
        ("the environment filter", "policy/environment.py", "not looks_secret(name, value)", "True", FILESYSTEM, "environment"),
        ("passwords in URLs", "policy/environment.py", '"://" in value and _has_password(value)', "False", "policy/test_sandbox.py", "secret_looking"),
        ("logins in git's variables", "policy/environment.py", "if is_login or key", "if key", SECURITY, "git_login"),
        ("the environment without env-read", "policy/environment.py", "if Caps.ENV_READ in sandbox.denied:", "if False:", FILESYSTEM, "environment"),
    ],
    "reach the network, or with an allowlist another host": [
        ("the network namespace", INIT, "if network is not None:", "if False:", ISOLATION, "hosts_network"),
        ("the network capability", "policy/sandbox.py", '"deny" if Caps.NETWORK in sandbox.denied else ', "", ISOLATION, "hosts_network"),
        ("a host granted to one call", "session/calls.py", "command.replace(own_network=True)", "command", SECURITY, "one_call"),
    ],
    "connect to the host's unix sockets": [
        ("Landlock on sockets", LAUNCHER, "if abi >= landlock.HAS_UNIX else", "if False else", ISOLATION, "unix_sockets and 99 and deny"),
        ("covers on sockets", "jail/hostsockets.py", "if landlock_stops_them or", "if True or", ISOLATION, "unix_sockets and 5 and deny"),
        ("covers on runtime folders", "jail/hostsockets.py", "*_RUNTIME_FOLDERS, ", "*(), ", SECURITY, "runtime_folder"),
        ("abstract sockets", LAUNCHER, "landlock.SCOPE_ABSTRACT_SOCKETS", "0", ISOLATION, "abstract"),
    ],
    "see, signal or trace the host's processes, or use their shared memory": [
        ("a /proc of its own", VIEW, 'proc_context), b"/proc")', 'proc_context), b"/dev/shm")', ISOLATION, "out_of_sight"),
        ("an uninspectable PID 1", INIT, "kernel.SET_DUMPABLE, 0", "kernel.SET_DUMPABLE, 1", ISOLATION, "pid_1"),
        ("the IPC namespace", INIT, "kernel.unshare(kernel.NEW_IPC)", "pass", SECURITY, "system_v"),
    ],
    "type at your terminal": [
        ("a terminal of its own", "session/passthrough.py", "stdin = slave if 0", "stdin = 0 if 0", SECURITY, "own_terminal"),
        ("the filter on typing", "jail/seccomp.py", "= (0x5412, 0x541C)", "= ()", ISOLATION, "filtered_calls"),
    ],
    "gain privileges, mount, or use keyrings, bpf, io_uring or vsock": [
        ("seccomp", LAUNCHER, "seccomp.install(seccomp.program())", "pass", ISOLATION, "filtered_calls"),
        ("the filter on socket families", "jail/seccomp.py", "*families, no_family", "*families, allow", ISOLATION, "filtered_calls"),
        ("the filter on mount namespaces", "jail/seccomp.py", "load_argument(0), no_new_mounts, ", "", ISOLATION, "unmount"),
        ("the filter on 32-bit calls", "jail/seccomp.py", "when(each, _section(each))", "when(each, _section(each) if each != I386 else verdict(ALLOW))", ISOLATION, "32_bit"),
        ("the filter on x32 calls", "jail/seccomp.py", "when_any_bit(_X32, refuse(errno.ENOSYS)),", "", SECURITY, "every_convention"),
        ("the filter on socketcall", "jail/seccomp.py", "when(_SOCKETCALL_SOCKET, no_family), ", "", SECURITY, "every_convention"),
        ("the bounding set", LAUNCHER, "kernel.limit_capabilities(", "(", ISOLATION, "privileges"),
        ("capabilities", INIT, "kernel.drop_capabilities(identity.kept_capabilities())", "pass", SECURITY, "pid_1"),
        ("no-new-privileges", LAUNCHER, "kernel.prctl(kernel.SET_NO_NEW_PRIVS, 1)", "pass", ISOLATION, "privileges"),
    ],
    "as root, change `/proc`, `/sys` or a device": [
        ("root's read-only /proc", VIEW, "READ_ONLY if os.geteuid() == 0 else 0", "0", ISOLATION, "controls"),
        ("a read-only /sys", "jail/plan.py", ' and not is_within(path, "/sys")', "", SECURITY, "sys_is"),
        ("read-only devices", VIEW, ("NO_SETUID | READ_ONLY)", 'b"/dev", READ_ONLY)'), ("NO_SETUID)", 'b"/dev", 0)'), ISOLATION, "controls"),
        ("a read-only /dev", VIEW, 'b"/dev", READ_ONLY)', 'b"/dev", 0)', SECURITY, "added_to_dev"),
        ("no grant of the kernel's controls", "jail/plan.py", 'if path == "/dev" or is_within(path, "/proc") or is_within(path, "/sys"):', "if False:", FILESYSTEM, "cannot_be_granted"),
    ],
    "outlive its call, its session or a killed host": [
        ("a PID namespace for each command", LAUNCHER, "kernel.unshare(kernel.NEW_PIDS)\n        if", "if", SESSION, "grandchild"),
        ("the end of a session", "session/runner.py", "self.backends.close()", "pass", SESSION, "left_open"),
        ("the host's death", HELPER, "for fd in (host_alive, ", "for fd in (self._launcher.fileno(), ", SESSION, "hosts_end and killed"),
        ("the helper's death", LAUNCHER, ("kernel.prctl(kernel.SET_PDEATHSIG, _signal.SIGKILL)", "kernel.close_all_but(helper.fileno())"), ("pass", "pass"), SECURITY, "dead_helper"),
    ],
    "exceed its [limits](commands.md#limits)": [
        ("the timeout", "session/watchdog.py", "if now >= self._deadline:", "if False:", LIMITS, "locks_its_output and found"),
        ("the memory limit", BACKEND, "if limits.memory or limits.processes:", "if False:", LIMITS, "first_thread and found"),
        ("sampling", "session/watchdog.py", 'return self._cell.limit_reached() or ""', 'return ""', LIMITS, "first_thread and not found"),
        ("the size of /dev/shm", VIEW, '{"size": str(size)} if size else {}', "{}", SECURITY, "shared_memory_has"),
        ("the process limit", BACKEND, "if limits.memory or limits.processes:", "if limits.memory:", LIMITS, "test_processes and found"),
        ("the output limit", "session/runner.py", "self.streams.reset(self._sandbox.limits.output)", "self.streams.reset(None)", SESSION, "head_and_tail"),
    ],
    "pass its output off as ringfence's in `Result.text`": [
        ("defusing", "session/report.py", "output = defused(", "output = (", "session/test_report.py", "defused"),
    ],
    "are checked every 20 ms while a command runs": [
        ("the sweep of absent paths", "session/watchdog.py", "if self._watches:", "if False:", PROTECTED, "what_appears and commondir"),
        ("the sweep while it runs", "session/watchdog.py", "        self.sweep()\n", "", PROTECTED, "still_runs"),
        ("the last sweep", HELPER, "cell.space and cell.was_running()", "False", SESSION, "hosts_end and killed"),
    ],
    "A command that keeps putting it back is ended": [
        ("the count of planted paths", "session/watchdog.py", "len(self.set_aside) > _MOST_PLANTED", "False", PROTECTED, "keeps_planting"),
    ],
    "the mount is restored": [
        ("restoring a mount", VIEW, "in sorted(wanted.items()):", "in ():", PROTECTED, "protection_returns"),
    ],
    "If the path stays absent for 250 ms, the command is ended": [
        ("a lost guard", HELPER, "in lost if vital]", "in lost if False]", PROTECTED, "cannot_be_restored"),
    ],
    "Only you can suspend ringfence": [
        ("the suspend key", "session/passthrough.py", "self._terminal is not None and self._terminal.take_suspend_key()", "True", SECURITY, "suspend"),
    ],
}  # fmt: skip

AROUND_COMMANDS = {
    "The file tools obey the same path rules, whatever links or races lead there": [
        ("the rules in the file tools", "files/checked.py", "        refuse(denial)\n", "", GUARDED, "no_route and outside and create"),
        ("a walk that follows no symlink", "files/walk.py", '"O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW', '"O_PATH", os.O_RDONLY) | os.O_DIRECTORY', GUARDED, "no_route and outside and create"),
        ("a link that goes once it is opened", "files/regular.py", "        if not named or (named.st_ino, named.st_nlink) != (opened.st_ino, opened.st_nlink):", "        if False:", GUARDED, "link_that_goes"),
        ("turns in hidden folders", "files/checked.py", "follow, self._check_turn)", "follow, len)", GUARDED, "nothing_away"),
        ("errors in hidden folders", "files/checked.py", "            if spot.path:\n", "            if False:\n", GUARDED, "nothing_away"),
        ("hard links to hidden files", "files/guarded.py", "if opened.st_nlink > 1:", "if False:", GUARDED, "to_a_hidden_file"),
        ("hard links to protected files", "files/guarded.py", "return opened.st_nlink > 1 and", "return False and", GUARDED, "other_name"),
        ("moving a folder above a guard", "files/checked.py", "self.rules.refusal_to_move(each) if moving", "None if False", GUARDED, "folders_above"),
        ("a writable root as a symlink", "files/checked.py", "refuse(self.rules.refusal(WRITE, parent_of(spot.path)))", "pass", GUARDED, "writable_root"),
        ("other spellings", "files/checked.py", "*self._spellings.of(path, moving)", "", GUARDED, "spellings"),
        ("the kernel's files", "files/aliases.py", 'if top in ("sys", ".vol") or', "if False and", GUARDED, "kernels_files"),
        ("FIFOs and sockets", "files/regular.py", "refuse(aliases.special_refusal(operation, spot.path, found, spot.folder))", "pass", GUARDED, "a_fifo"),
    ],
    "A draft applies nothing that the policy forbids": [
        ("vetting a draft", "session/drafts/apply.py", "    if refused:\n", "    if False:\n", "session/drafts/test_apply.py", "old_policy"),
        ("symlinks in a draft's way", "session/drafts/tree.py", 'raise os_error(errno.ENOTDIR, "A symlink is in the way")', "pass", "session/drafts/test_apply.py", "no_symlink"),
        ("no way out of a draft", "session/calls.py", "not (command.overlays or command.private)", "True", "session/drafts/test_draft.py", "no_approval"),
    ],
    "A project's settings loosen nothing until you trust that very content": [
        ("trust", "settings/layers.py", "if not held or trust", "if True or trust", TRUST, "waits_for_trust"),
        ("trust in one content", "settings/trust.py", "return _unordered(check(trusted)) == _unordered(values)", "return True", TRUST, "what_was_shown"),
        ("trust in one workspace", "settings/trust.py", "os.fsencode(os.path.realpath(workspace))", 'b""', TRUST, "one_workspace"),
        ("a dropped denial", "settings/loosening.py", "if _spelling(path, workspace) not in kept", "if False", TRUST, "waits_for_trust"),
        ("a woken allowlist", "settings/layers.py", '"allowlist" in (mode, fallback, above)', 'mode == "allowlist"', TRUST, "woken"),
        ("an edit trusts only itself", "settings/editing.py", "if clean and held_back", "if held_back", "settings/test_editing.py", "project_brought"),
    ],
    "A settings file that cannot be read, or a rule that cannot be enforced, stops the run": [
        ("a settings file that is no file", "settings/document.py", '    raise SettingsError(f"{visible(path)} {problem}")', "    return None", "settings/test_document.py", "no_ordinary_file"),
        ("a wrong key or value", "settings/document.py", "raise jsonc.Malformed(str(error), node.lead) from None", "pass", "settings/test_document.py", "errors_name"),
        ("a rule on /dev or /proc", "jail/plan.py", "rule.origin == USER and _is_virtual(rule.path):", "False:", SECURITY, "cannot_be_enforced"),
        ("no back end", "session/calls.py", "if consent.unconfined and consent.unconfined.allowed:", "if True:", APPROVALS, "no_back_end_is_one"),
    ],
    "Only a timely answer that was on offer allows anything, and only what was asked": [
        ("no approver", "session/asker.py", 'Outcome(Answer.DENY, "it needs approval', 'Outcome(Answer.ALLOW, "it needs approval', ASKER, "everything_else"),
        ("an answer not on offer", "session/asker.py", " or answer not in self._request.choices", "", ASKER, "everything_else"),
        ("a late answer", "session/asker.py", "if time.monotonic() < self.deadline and not self.over.is_set():", "if True:", ASKER, "just_too_late"),
        ("a refused escalation", "session/calls.py", "self._start_unconfined() if outcome.allowed", "self._start_unconfined() if True", APPROVALS, "any_yes"),
        ("a refused retry", "session/calls.py", "if not outcome.allowed:", "if False:", APPROVALS, "every_kind"),
        ("a refused write", "session/filecalls.py", "if not outcome.allowed:", "if False:", APPROVALS, "that_file_alone"),
        ("an answer for once", "session/consent.py", "outcome.answer is Answer.ALLOW_FOR_SESSION", "outcome.allowed", APPROVALS, "just_the_grant"),
        ("a write's grant is a file", "files/checked.py", "if denial and operation == FILL", "if False and operation == FILL", APPROVALS, "fish"),
    ],
    "`unless-trusted` runs unasked only commands that look": [
        ("the question before a command", "session/calls.py", 'self._settings.approval == "unless-trusted" and', "False and", APPROVALS, "run_unasked"),
        ("literal words", "session/literal.py", "_WORD.fullmatch(word := text.decode())", "(word := text.decode())", "session/test_trusted.py", "all_other"),
        ("harmless options", "session/viewers.py", " and _CHECKS[name](args)", "", "session/test_trusted.py", "all_other"),
        ("installed programs", "session/trusted.py", "return all(_is_installed(", "return True or all(_is_installed(", "session/test_trusted.py", "named_ls"),
        ("git's config", "session/trusted.py", "not _repository_is_guarded(cwd, rules)", "False", "session/test_trusted.py", "only_where"),
    ],
    "The audit log has each unsandboxed run, and no secret variable's value": [
        ("logging before the run", "session/calls.py", 'self._engine.audit.record("unsandboxed", command=self._command.shown)', "pass", APPROVALS, "logged_before"),
        ("secrets in the log", "session/audit.py", "text = text.replace(secret, name)", "pass", "session/test_audit.py", "environment_value"),
    ],
    "ringfence runs no git and imports no code on the workspace's behalf outside the sandbox": [
        ("reading git's files ourselves", "files/gitfolders.py", "        folder = self._target(marker)\n", '        os.system(f"git -C {top} status")\n        folder = self._target(marker)\n', SECURITY, "never_runs_git"),
        ("our own imports", "session/runner.py", "distrust(surveyor.workspace.path)", "pass", SESSION, "planted_module"),
        ("the helper's imports", "jail/interpreter.py", '"-I", "-S", "-c"', '"-S", "-c"', SECURITY, "helper_imports"),
        ("programs in writable places", "jail/programs.py", "if not is_exposed(path, survey):", "if True:", "jail/test_choice.py", "no_program_is_taken"),
    ],
    "Only bounded, plain data comes out of a Python guest": [
        ("the decoder's depth", "session/python/codec.py", "depth > MAX_DEPTH or self", "self", CODEC, "hostile and deep"),
        ("the decoder's count", "session/python/codec.py", " or self._left < 0", "", CODEC, "allowance"),
        ("keys that share a hash", "session/python/codec.py", "keys = _fair_keys(list(keys), self._check)", "pass", CODEC, "share_a_hash"),
        ("a tool's capability", "session/python/hosttools.py", "sandbox.check(needs, name)", "pass", GUESTS, "test_tools"),
    ],
    "Batch tasks see neither each other nor the batch's files, and write nothing on the host": [
        ("a task's own network", "session/batch/executor.py", "own_network=True", "own_network=False", BATCH, "meet_neither and namespaces"),
        ("no share of the host's network", "session/batch/policy.py", '"allowlist" if has_hosts else "deny"', "sandbox.network", BATCH, "see_none"),
        ("hidden task files", "session/batch/policy.py", "for p in hidden if", "for p in () if", BATCH, "see_none"),
        ("a hidden state folder", "session/batch/policy.py", 'policy["deny_read"].append(state)', "pass", BATCH, "see_none"),
        ("no writes by tasks", "session/batch/policy.py", 'Sandbox("read-only", denied=denied', 'Sandbox("danger-full-access", denied=denied & ~Caps.FS_WRITE', BATCH, "see_none"),
        ("the batch's limits", "session/batch/executor.py", "self._sandbox.limits.narrow(Limits(", "(Limits(", SECURITY, "task_limits"),
    ],
    "A script has only its capabilities, and a block fewer, even through code that leaves it": [
        ("capabilities in scripts", "script/runtime/state.py", "if self.sandbox.denied & needs:", "if False:", BLOCKS, "no_capability"),
        ("an effect's own check", "script/runtime/effects/gate.py", "rt.require(needs, name)", "pass", "script/runtime/effects/test_files.py", "own_capability"),
        ("a block starts with nothing", BLOCK, " | ~self.policy.allow", "", BLOCKS, "no_capability"),
        ("a block only narrows", BLOCK, "rt.sandbox.denied | ~", "~", BLOCKS, "never_goes_beyond"),
        ("code that left a block", BLOCK, "body = block._repetition(body)", "pass", BLOCKS, "code_that_leaves"),
        ("deny and apis", BLOCK, "if policy.apis is not None or policy.deny:", "if False:", BLOCKS, "deny_and_apis"),
        ("undoing a block's writes", BLOCK, "journal.rollback()", "pass", "script/sema/test_blocks.py", "outer_state"),
        ("a proxy's list", "policy/proxy.py", "dict(methods.items())", "{m: Caps.NONE for m in dir(target) if m[0] != '_' and callable(getattr(target, m))}", BLOCKS, "only_the_listed"),
        ("a revoked proxy", "policy/proxy.py", "        self._calls = None\n", "", BLOCKS, "checked_at_each"),
    ],
}  # fmt: skip

NETWORK = {
    "An empty list allows none": [
        ("the allowlist", "policy/hosts.py", 'return _grantable(operation, target, "not on the allowlist")', "return None", PROXY, "empty_list"),
        ("deny before the list", "policy/hosts.py", 'if mode == "deny":', "if False:", PROXY, "empty_list"),
        ("a changed policy", "net/proxy.py", "if not dialer.change(sandbox):", "if False:", GATE, "policy_can_change"),
    ],
    "That name on any port, and no name under it": [
        ("whole names", "policy/hosts.py", 'yield f"*.{pattern}"', 'yield from (f"*.{pattern}", pattern)', "policy/test_hosts.py", "what_an_entry"),
    ],
    "That port only": [
        ("ports", "policy/hosts.py", "if port is None or port in ports or None in ports:", "if True:", GATE, "opens_one_port"),
    ],
    "short forms such as `127.1`": [
        ("short forms", "policy/hosts.py", "return _canonical_address(AF_INET, name)", "return name", "policy/test_hosts.py", "bad_entry"),
    ],
    "private or reserved address is refused unless that address is on the list too": [
        ("private addresses", "net/dial.py", "in denials.items() if denial is None]", "in denials.items()]", PROXY, "local_address"),
        ("link-local addresses", "policy/hosts.py", '    ("169.254.0.0", 16),\n', "", "policy/test_hosts.py", "private_addresses"),
        ("IPv4 inside IPv6", "policy/hosts.py", "packed = packed[2:6]", "pass", "policy/test_hosts.py", "private_addresses"),
    ],
    "It looks up only allowed names, once for each connection, and dials the addresses that it checked": [
        ("the check before a lookup", "net/dial.py", "        host = self.check(host, port)\n", "", PROXY, "never_looked_up"),
        ("rebinding", "net/dial.py", "self._connect(self._allowed_addresses(host, port), port", "self._connect(self._allowed_addresses(host, port) and self._addresses(host), port", DIAL, "resolved_once"),
        ("the resolver", "net/resolver.py", "if denial and not local:", "if False:", "net/test_resolver.py", "any_other_name"),
        ("requests of this process", "net/transport.py", "self._dialer.check(named, port)", "pass", DIAL, "checks_each_request"),
    ],
    "the TLS server name, and the `Host` and URL of every plain HTTP request, must be on the list too": [
        ("screening", "net/exchange.py", "        if screened:\n", "        if False:\n", GATE, "names_are_checked"),
        ("the TLS server name", "net/screen.py", "self._check(name, None)", "pass", PROXY, "server_name"),
        ("every TLS server name", "net/hello.py", "    return names\n", "    return names[:1]\n", SCREEN, "second_server_name"),
        ("Host in a tunnel", "net/screen.py", "self._check(named, None)", "pass", PROXY, "host_header"),
        ("a URL in a tunnel", "net/screen.py", "if request.has_url():", "if False:", SCREEN, "another_name and url"),
        ("a tunnel in a tunnel", "net/exchange.py", "other_port or port", "port", PROXY, "further_tunnel"),
        ("Host at the proxy", "net/exchange.py", "if not inside and scheme:", "if False:", PROXY, "host_header"),
        ("Host of a later request", "net/exchange.py", "elif not inside:", "elif False:", PROXY, "later_request"),
        ("Host in a trailer", "net/request.py", ' if p[0].lower() != b"host"', "", SCREEN, "framed_afresh"),
        ("two lengths", "net/request.py", 'raise BadInput("the request\'s length is ambiguous")', "pass", SCREEN, "two_lengths"),
        ("a long first line", "net/screen.py", "if _VERSION.search(tail + line):", "if False:", SCREEN, "another_name and long"),
        ("our own TLS", "net/secure.py", "ssl.create_default_context()", "ssl._create_unverified_context()", PROXY, "verified_tls"),
    ],
    "is refused on ports 80 and 443 of any host but `localhost`": [
        ("HTTP/2 without TLS", "net/exchange.py", "port not in (80, 443) or is_loopback(host)", "True", GATE, "http2"),
    ],
    "Commands never see them, or a password in them": [
        ("the host's proxy variables", "jail/cell.py", "del kept[name]", "pass", "net/test_clients.py", "proxy_variables"),
        ("TRACE", "net/upstream.py", 'in (b"TRACE", b"TRACK")', "in ()", DIAL, "echoed"),
    ],
    "One that cannot be read blocks the connection": [
        ("an unreadable proxy", "net/upstream.py", "raise PermissionDenied(denial) from None", "return None", DIAL, "not_bypassed"),
    ],
    "The private-address rule is applied to what that name resolves to on this machine": [
        ("private addresses behind a proxy", "net/dial.py", "for address in addresses:\n", "for address in ():\n", DIAL, "allowed_names_only"),
    ],
    "A request's line and headers, or a TLS ClientHello": [
        ("the size of a head", "net/request.py", "room = bounds.HEAD_BYTES", "room = 1 << 30", PROXY, "bad_input and blank"),
        ("the size of a ClientHello", "net/hello.py", "> bounds.HEAD_BYTES", "> 1 << 30", SCREEN, "large_hello"),
    ],
    "Time to send either, or to say nothing to the proxy": [
        ("the time for a head", "net/intake.py", "+ bounds.HEAD_SECONDS", "+ 30", PROXY, "slow_client"),
    ],
    "Time to connect to a host": [
        ("the time to connect", "net/dial.py", "if left_ms <= 0:", "if left_ms <= -5000:", DIAL, "given_up"),
    ],
    "Connections at once": [
        ("the number of connections", "net/proxy.py", "len(self._dialers) < bounds.CONNECTIONS and ", "", PROXY, "idle_flood"),
    ],
    "Listeners for names": [
        ("the number of listeners", "net/listeners.py", "more > bounds.NAME_LISTENERS", "more > 1 << 30", GATE, "flood_of_names"),
    ],
    "Ports that the entry `localhost` grants": [
        ("the number of host ports", "net/listeners.py", "[: bounds.HOST_PORTS]", "", GATE, "lowest_ports"),
    ],
    "Denials kept for a command": [
        ("the number of denials", "net/watch.py", "len(self._shared) < MOST_DENIALS", "True", GATE, "denials_are_bounded"),
    ],
    "The gate always leaves the process 64 spare": [
        ("spare descriptors", "net/bounds.py", "soft - _SPARE_DESCRIPTORS", "soft", PROXY, "spare_descriptors"),
    ],
}  # fmt: skip

PROMISES = {"security.md": COMMANDS | AROUND_COMMANDS, "network.md": NETWORK}
REMOVALS = [each for page in PROMISES.values() for group in page.values() for each in group]


def without(source, old, new):
    """`source` with a guard taken out, or None unless each old text is in it exactly once."""
    for one, other in [(old, new)] if isinstance(old, str) else zip(old, new, strict=True):
        if source.count(one) != 1:
            return None
        source = source.replace(one, other)
    return source
