"""A sandbox as the host sees it, found through the records that the watchdog uses."""

import json
import os
from pathlib import Path

GONE = (FileNotFoundError, ProcessLookupError)


def nodes_dir():
    """Returns the folder that has one folder for each of this user's servers."""
    if os.geteuid() == 0 and os.access("/run", os.W_OK):
        return Path("/run/caisson")
    return Path(f"/tmp/caisson-{os.geteuid()}")


def cache_dir():
    base = Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.getenv("CAISSON_CACHE") or base / "caisson")


def process_status(pid):
    """Returns the fields of /proc/PID/status, or None if the process has ended."""
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except GONE:
        return None
    fields = {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
    return None if fields["State"].startswith("Z") else fields


def mounts_of(pid):
    """Returns the type and the options of each mount point below a process's root."""
    lines = map(str.split, Path(f"/proc/{pid}/mounts").read_text().splitlines())
    return {point: (kind, options.split(",")) for _, point, kind, options, *_ in lines}


def processes_naming(word):
    """Returns the IDs of the processes that have a word in their command line."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if word.encode() in path.read_bytes():
                found.append(int(path.parent.name))
        except GONE:
            continue
    return found


class Machine:
    """One guest's folder, cgroup and processes. It can still be asked after they have gone."""

    def __init__(self, folder):
        self.folder = folder
        self.pid = int((folder / "pid").read_text())
        cgroup = json.loads((folder / "cgroup.json").read_text())
        self.v2 = cgroup["v2"]
        self.cgroups = {controller: Path(path) for controller, path in cgroup["dirs"].items()}
        keep = folder / "keep.json"
        self.sandbox_id = json.loads(keep.read_text())["sandbox"] if keep.exists() else None

    @classmethod
    def all_in(cls, node_dir):
        """Returns a server's machines that have started, those in its pools included."""
        machines = []
        for pid_file in node_dir.glob("*/pid"):
            try:
                machines.append(cls(pid_file.parent))
            except (*GONE, ValueError):
                continue  # it is starting or ending
        return machines

    def cgroup_file(self, controller, v1, v2):
        return self.cgroups[controller] / (v2 if self.v2 else v1)

    def pids(self):
        listings = self.cgroups["memory"].rglob("cgroup.procs")  # a container's has children on v2
        return [int(pid) for listing in listings for pid in listing.read_text().split()]

    def file_servers(self):
        return [pid for pid in processes_naming("runsc-gofer") if pid in self.pids()]

    def freeze(self):
        self.cgroup_file("freezer", "freezer.state", "cgroup.freeze").write_text("1" if self.v2 else "FROZEN")

    def is_frozen(self):
        state = self.cgroup_file("freezer", "freezer.state", "cgroup.events").read_text()
        return "FROZEN" in state or "frozen 1" in state

    def remains(self):
        """Returns what is left of it on the host."""
        paths = [path for path in {self.folder, *self.cgroups.values()} if path.exists()]
        return paths + processes_naming(self.folder.name)


def machines_of_process(pid):
    """Returns the machines of a command that embeds Caisson, which holds its node's folder open."""
    opened = {descriptor.resolve() for descriptor in Path(f"/proc/{pid}/fd").iterdir()}
    return [machine for path in opened if path.parent == nodes_dir() for machine in Machine.all_in(path)]
