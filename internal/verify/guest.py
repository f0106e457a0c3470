"""The guest's half of the probes. The host adds a call of answer, and runs it as a cell or a command.

Each function reports, and the host judges. All are bounded, also where the limit that they try is broken.
"""

import errno
import json
import os
import socket
import stat
import time

MIB = 1 << 20
link: dict[str, str] = {}


def name_of(error: OSError) -> str:
    if isinstance(error, socket.gaierror):
        return "the name got no address"
    return errno.errorcode.get(error.errno or 0, type(error).__name__)


def dial(host: str, port: int) -> socket.socket:
    # Connecting a datagram socket sends nothing. On any other network, these addresses could be real.
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as route:
        route.connect((link["gateway"], 9))
        if route.getsockname()[0] != link["own"]:
            raise RuntimeError("the guest is not on a link of its own, so nothing was sent")
    return socket.create_connection((host, port), timeout=120)


def connect(targets: list[tuple[str, int]]) -> list[str]:
    """Keeps each connection open until all have been tried."""
    kept, outcomes = [], []
    for host, port in targets:
        try:
            kept.append(dial(host, port))
            outcomes.append("connected")
        except OSError as error:
            outcomes.append(name_of(error))
    for connection in kept:
        connection.close()
    return outcomes


def request(asked: dict[str, str]) -> dict[str, object]:
    lines = [
        f"{asked['method']} {asked['path']}{asked['query']} HTTP/1.0",
        f"Host: {asked['host']}:{asked['port']}",
    ]
    if asked["authorization"]:
        lines.append(f"Authorization: {asked['authorization']}")
    if asked["body"]:
        lines.append(f"Content-Length: {len(asked['body'])}")
    received, failure, began = bytearray(), "", time.monotonic()
    try:
        with dial(asked["host"], int(asked["port"])) as connection:
            connection.sendall("\r\n".join([*lines, "", asked["body"]]).encode())
            while piece := connection.recv(MIB):
                received += piece
    except OSError as error:
        failure = name_of(error)
    head, _, body = received.partition(b"\r\n\r\n")
    return {
        "status": int(head.split()[1]) if head else 0,
        "text": body[:400].decode(errors="replace"),
        "size": len(body),
        "seconds": time.monotonic() - began,
        "error": failure,
    }


def listen(port: int, mark: str) -> None:
    """The mark is there to be seen in the list of processes."""
    with socket.create_server(("", port)):
        time.sleep(600)


def of_processes(name: str) -> str:
    """Returns one file of every process that lets it be read."""
    texts = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{pid}/{name}", errors="replace") as file:
                texts.append(file.read())
        except OSError:
            continue
    return "\0".join(texts)


def credentials(paths: list[str]) -> list[str]:
    """Returns those of the paths that exist, and the sockets where a host's would be mounted."""
    found = [path for path in paths if os.path.lexists(path)]
    for folder, _, names in os.walk("/run"):
        inside = (os.path.join(folder, name) for name in names)
        found += [path for path in inside if stat.S_ISSOCK(os.lstat(path).st_mode)]
    return found


def overwrite(path: str) -> str:
    try:
        if os.path.exists(path):
            os.chmod(path, 0o644)
        with open(path, "w") as file:
            file.write("changed")
    except OSError as error:
        return name_of(error)
    return "written"


def run_from(folder: str) -> str:
    program = f"{folder}/verify-{os.getpid()}"
    with open("/usr/bin/true", "rb") as original, open(program, "wb") as copy:
        copy.write(original.read())
    os.chmod(program, 0o755)
    try:
        os.waitpid(os.posix_spawn(program, [program], {}), 0)
    except OSError as error:
        return name_of(error)
    return "it ran"


def file_system(path: str) -> dict[str, object]:
    found = os.statvfs(path)
    return {"size": found.f_blocks * found.f_frsize, "nosuid": bool(found.f_flag & os.ST_NOSUID)}


def reserve(folder: str, size: int) -> str:
    """Takes disk space without writing to it, and gives it back."""
    path = f"{folder}/verify-{os.getpid()}"
    with open(path, "wb") as file:
        os.unlink(path)
        try:
            os.posix_fallocate(file.fileno(), 0, size)
        except OSError as error:
            return name_of(error)
    return "reserved"


def allocate(size: int) -> int:
    kept = []
    for _ in range(size // (8 * MIB)):
        kept.append(b"x" * (8 * MIB))
        time.sleep(0.002)
    return len(kept) * 8 * MIB


def spawn(most: int) -> int:
    """Returns how many children it could have at once."""
    children: list[int] = []
    try:
        while len(children) < most:
            children.append(os.posix_spawn("/usr/bin/sleep", ["sleep", "600"], {}))
    except BlockingIOError:
        pass
    for child in children:
        os.kill(child, 9)
    return len(children)


def misbehave() -> None:
    """Makes calls that should raise alerts, with arguments that have no effect."""
    import ctypes

    libc = ctypes.CDLL(None)
    peek_data = 2
    libc.ptrace(peek_data, 0, 0, 0)
    libc.mount(b"none", b"/verify-nowhere", b"tmpfs", 0, None)
    overwrite("/etc/verify")


def answer(own: str, gateway: str, function: str, arguments: str) -> None:
    link.update(own=own, gateway=gateway)
    print(json.dumps(globals()[function](*json.loads(arguments))))
