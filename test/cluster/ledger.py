"""What a release has acknowledged, and so must still have after any fault."""

import collections
import json
import re
import secrets
import shlex

from e2b import SandboxState
from harness import cell

# It has a value in memory only, which it writes down when it is asked to.
KEEPER = """read value; trap 'echo $value >/tmp/answer' USR1; echo $$ >/tmp/keeper
while :; do sleep 9999 & wait; done"""
SURVEY = """kill -USR1 $(cat /tmp/keeper); until [ -s /tmp/answer ]; do sleep 0.01; done
cat /tmp/answer note; rm /tmp/answer"""


class Witness:
    """A sandbox with a process, a variable and a file, by which to know that it is whole."""

    def __init__(self, sandbox, interpreter=False):
        self.sandbox, self.interpreter, self.value = sandbox, interpreter, secrets.token_hex(8)
        sandbox.commands.run(f"echo {self.value} | setsid bash -c {shlex.quote(KEEPER)} >/dev/null 2>&1 &")
        sandbox.commands.run("until [ -s /tmp/keeper ]; do sleep 0.01; done")
        self.write()
        if interpreter:
            cell(sandbox, f"kept = '{self.value}'")

    def write(self):
        """Changes the file, so that an earlier state cannot pass for this one."""
        note = secrets.token_hex(8)
        self.sandbox.files.write("note", note)
        self.note = note

    def check(self, copy=None, note=None):
        sandbox = copy or self.sandbox
        assert sandbox.commands.run(SURVEY).stdout == f"{self.value}\n{note or self.note}"
        if self.interpreter:
            assert cell(sandbox, "kept").text == self.value


class Ledger:
    def __init__(self, release):
        self.release = release
        self.paused = set()
        self.snapshots = {}
        # What the audit log must have: so many of each action on each sandbox, and commands by their marks.
        self.actions = collections.Counter()
        self.marks = set()
        self.trust = {}

    def create(self, template="base", **arguments):
        sandbox = self.release.create(template, **arguments)
        self.actions["sandbox.create", sandbox.sandbox_id] += 1
        return sandbox

    def witness(self, template="base", **arguments):
        return Witness(self.create(template, **arguments), interpreter=template != "base")

    def command(self, sandbox, command):
        mark = f"mark{secrets.randbelow(10**12)}"
        output = sandbox.commands.run(f"{command} # {mark}").stdout
        self.marks.add(mark)
        return output

    def pause(self, witness):
        witness.sandbox.pause()
        self.paused.add(witness)
        self.actions["sandbox.pause", witness.sandbox.sandbox_id] += 1
        return witness

    def resume(self, witness):
        witness.sandbox.connect(timeout=3600)
        self.paused.remove(witness)
        witness.check()

    def snapshot(self, witness):
        self.snapshots[witness.sandbox.create_snapshot().snapshot_id] = witness, witness.note
        self.actions["snapshot.create", witness.sandbox.sandbox_id] += 1

    def check(self):
        """Tries everything that has ever been acknowledged. What was paused is paused again."""
        for witness in list(self.paused):
            assert witness.sandbox.get_info().state == SandboxState.PAUSED
            self.resume(witness)
            witness.write()
            self.pause(witness)
        for snapshot, (witness, note) in self.snapshots.items():
            with self.create(snapshot) as copy:
                witness.check(copy, note)
        self.check_audit_log()

    def check_audit_log(self):
        events = self.release.events()
        logged = collections.Counter((event["action"], event.get("sandbox")) for event in events)
        assert not self.actions - logged
        commands = json.dumps([event["details"] for event in events if event["action"] == "command.start"])
        marks = collections.Counter(re.findall(r"mark\d+", commands))
        assert {mark: marks[mark] for mark in self.marks if marks[mark] != 1} == {}

        verdict = (
            self.release.admin("POST", "/caisson/v1/audit/verify", json=self.trust).raise_for_status().json()
        )
        assert verdict["problems"] == []
        # After the next fault, the log must extend this one.
        self.trust = {"key": verdict["key"], "checkpoint": verdict["checkpoint"]}
