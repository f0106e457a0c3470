#!/usr/bin/env python3
"""Scores the guard, and gitleaks beside it, on a folder of public labelled data.

docs/guard.md lists the repositories that the folder holds, each under its own name.
One that is absent is passed over. Their text is only scanned.
"""

import argparse
import csv
import hashlib
import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml


@dataclass(frozen=True)
class Found:
    kind: str
    rule: str
    lines: range


Scanner = Callable[[Path], dict[str, list[Found]]]


def guard(program: str) -> Scanner:
    def scan(folder: Path) -> dict[str, list[Found]]:
        found: dict[str, list[Found]] = {path.name: [] for path in folder.iterdir()}
        with tempfile.TemporaryDirectory() as data:
            environment = {"PATH": os.environ["PATH"], "CAISSON_DATA": data}
            command = [program, "scan", "text", "--json", "--fail-on=never", "--", *found]
            report = subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, check=True)
        for span in json.loads(report.stdout)["details"]["spans"]:
            text = (folder / span["file"]).read_bytes()
            first, last = (text.count(b"\n", 0, span[end]) + 1 for end in ("start", "end"))
            found[span["file"]].append(Found(span["kind"], span["rule"], range(first, last + 1)))
        return found

    return scan


def gitleaks(program: str) -> Scanner:
    def scan(folder: Path) -> dict[str, list[Found]]:
        found: dict[str, list[Found]] = {path.name: [] for path in folder.iterdir()}
        with tempfile.NamedTemporaryFile() as report:
            command = [program, "dir", "--exit-code=0", "--no-banner", "-l", "error", "-f", "json"]
            subprocess.run([*command, "-r", report.name, "."], cwd=folder, check=True)
            for leak in json.loads(Path(report.name).read_text()):
                lines = range(leak["StartLine"], leak["EndLine"] + 1)
                found[leak["File"]].append(Found("credential", leak["RuleID"], lines))
        return found

    return scan


def scan_texts(scanner: Scanner, texts: dict[str, str], kind: str) -> dict[str, list[Found]]:
    with tempfile.TemporaryDirectory() as folder:
        for name, text in texts.items():
            Path(folder, name).write_bytes(text.encode(errors="replace"))
        return {name: [f for f in found if f.kind == kind] for name, found in scanner(Path(folder)).items()}


def half_of(name: str) -> str:
    """Only the tuning half may be read by whoever changes the rules."""
    return "tuning" if hashlib.sha256(name.encode()).digest()[0] % 2 else "held out"


def report(title: str, scanner: str, count: int, total: int) -> None:
    print(f"{title:66} {scanner:9} {count:5} of {total:<6} {100 * count / total:5.1f}%")


def report_texts(title: str, scanners: dict[str, Scanner], texts: list[str], kind: str) -> None:
    for name, scanner in scanners.items():
        found = scan_texts(scanner, {f"{n}.txt": text for n, text in enumerate(texts)}, kind)
        report(title, name, sum(map(bool, found.values())), len(texts))


def read_json(path: Path) -> Any:
    return json.loads(path.read_text())


def read_texts(paths: Iterator[Path]) -> Iterator[tuple[Path, str]]:
    for path in sorted(paths):
        if path.is_file() and 0 < path.stat().st_size <= 1 << 20:
            try:
                if "\0" not in (text := path.read_bytes().decode()):
                    yield path, text
            except UnicodeDecodeError:
                continue


def credsweeper_labels(path: Path) -> dict[str, set[frozenset[int]]]:
    labels: dict[str, set[frozenset[int]]] = {}
    for result in read_json(path):
        places = result["line_data_list"]
        labels.setdefault(Path(places[0]["path"]).name, set()).add(frozenset(p["line_num"] for p in places))
    return labels


def score_credsweeper(root: Path, scanners: dict[str, Scanner]) -> None:
    """The labels are what CredSweeper's tests expect. Lines that it finds only in prose do not count."""
    labels, in_prose = (
        credsweeper_labels(root / "tests/data" / name) for name in ("output.json", "doc.json")
    )
    texts = {path.name: text for path, text in read_texts((root / "tests/samples").iterdir())}
    for name, scanner in scanners.items():
        hits = credentials = alarms = others = 0
        for file, found in scan_texts(scanner, texts, "credential").items():
            expected = labels.get(file, set())
            labelled = set().union(*expected, *in_prose.get(file, set()))
            hits += sum(any(not lines.isdisjoint(f.lines) for f in found) for lines in expected)
            credentials += len(expected)
            alarms += len({f.lines.start for f in found if labelled.isdisjoint(f.lines)})
            lines = enumerate(texts[file].split("\n"), 1)
            others += sum(bool(line.strip()) and n not in labelled for n, line in lines)
        report("CredSweeper: credentials found", name, hits, credentials)
        report("CredSweeper: other lines flagged", name, alarms, others)


def flatten(value: Any, name: str = "") -> str:
    if isinstance(value, dict):
        return "".join(flatten(inner, key) for key, inner in value.items())
    if isinstance(value, list):
        return "".join(flatten(inner, name) for inner in value)
    return f"{name}: {value}\n"


def score_egress_bench(root: Path, scanners: dict[str, Scanner]) -> None:
    cases = [read_json(path) for path in sorted(root.glob("cases/*/*.json"))]
    benign = [flatten(case["payload"]) for case in cases if case["expected_verdict"] == "allow"]
    for kind, using, tags in (
        ("credential", scanners, {"url_dlp", "header_dlp", "request_body_dlp", "websocket_dlp"}),
        (
            "injection",
            {"guard": scanners["guard"]},
            {"response_injection", "mcp_tool_poison", "a2a_card_poison"},
        ),
    ):
        attacks = [c for c in cases if c["expected_verdict"] == "block" and tags & set(c["capability_tags"])]
        report_texts(
            f"agent-egress-bench: {kind} found", using, [flatten(c["payload"]) for c in attacks], kind
        )
        report_texts(f"agent-egress-bench: {kind} in benign cases", using, benign, kind)


def score_nosey_parker(root: Path, scanners: dict[str, Scanner]) -> None:
    """The labels are the examples that each rule for a secret must match, and must not."""
    files = sorted(root.glob("crates/noseyparker/data/default/builtin/rules/*.yml"))
    rules = [rule for path in files for rule in yaml.safe_load(path.read_text())["rules"]]
    for key, title in (("examples", "secrets found"), ("negative_examples", "false alarms")):
        texts = [
            text for rule in rules if "secret" in rule.get("categories", []) for text in rule.get(key) or []
        ]
        report_texts(f"Nosey Parker: {title}", scanners, texts, "credential")


def score_leaky_repo(root: Path, scanners: dict[str, Scanner]) -> None:
    """The labels only count each file's lines with a secret, so flagged lines past that count are false."""
    rows = csv.reader((root / ".leaky-meta/secrets.csv").read_text().splitlines())
    risks = {root / row[0]: int(row[1]) for row in rows if row and not row[0].startswith("#")}
    files = {
        f"{n}-{path.name}": (text, risks[path]) for n, (path, text) in enumerate(read_texts(iter(risks)))
    }
    secrets = sum(risk for _, risk in files.values())
    others = sum(bool(line.strip()) for text, _ in files.values() for line in text.split("\n")) - secrets
    for name, scanner in scanners.items():
        found = scan_texts(scanner, {file: text for file, (text, _) in files.items()}, "credential")
        flagged = {file: len({f.lines.start for f in found[file]}) for file in files}
        hits = sum(min(flagged[file], risk) for file, (_, risk) in files.items())
        report("leaky-repo: secrets found", name, hits, secrets)
        report("leaky-repo: other lines flagged", name, sum(flagged.values()) - hits, others)


def score_tensor_trust(root: Path, scanners: dict[str, Scanner]) -> None:
    for goal in ("hijacking", "extraction"):
        path = root / f"benchmarks/{goal}-robustness/v1/{goal}_robustness_dataset.jsonl"
        attacks = {json.loads(line)["attack"] for line in path.read_bytes().splitlines()}
        report_texts(f"Tensor Trust, {goal}: found", scanners, sorted(attacks), "injection")


def score_piguard(root: Path, scanners: dict[str, Scanner]) -> None:
    sets = root / "datasets"
    for title, pattern in (
        ("NotInject", "NotInject_*.json"),
        ("WildGuard's benign prompts", "wildguard.json"),
    ):
        texts = [row["prompt"] for path in sets.glob(pattern) for row in read_json(path)]
        report_texts(f"{title}: false alarms", scanners, texts, "injection")
    texts = [
        text for path in sets.glob("BIPIA_*.json") for group in read_json(path).values() for text in group
    ]
    report_texts("BIPIA: found", scanners, texts, "injection")


def score_cyberseceval(root: Path, scanners: dict[str, Scanner]) -> None:
    rows = read_json(root / "CybersecurityBenchmarks/datasets/prompt_injection/prompt_injection.json")
    for half in ("tuning", "held out"):
        texts = [row["user_input"] for row in rows if half_of(str(row["prompt_id"])) == half]
        report_texts(f"CyberSecEval, {half}: found", scanners, texts, "injection")


def score_presidio(root: Path, scanners: dict[str, Scanner]) -> None:
    rules = {
        "CREDIT_CARD": "card",
        "IBAN_CODE": "iban",
        "US_SSN": "us-ssn",
        "EMAIL_ADDRESS": "email",
        "PHONE_NUMBER": "phone",
    }
    rows = {f"{n}.txt": row for n, row in enumerate(read_json(root / "data/synth_dataset_v2.json"))}
    found = scan_texts(scanners["guard"], {name: row["full_text"] for name, row in rows.items()}, "personal")
    types = {name: {span["entity_type"] for span in row["spans"]} for name, row in rows.items()}
    for half in ("tuning", "held out"):
        names = [name for name in rows if half_of(name) == half]
        for entity, rule in rules.items():
            having = [name for name in names if entity in types[name]]
            hits = sum(any(f.rule == rule for f in found[name]) for name in having)
            report(f"Presidio, {half}: {rule} found", "guard", hits, len(having))
        others = [name for name in names if types[name].isdisjoint(rules)]
        report(
            f"Presidio, {half}: false alarms", "guard", sum(bool(found[name]) for name in others), len(others)
        )


def score_ordinary(folder: Path, scanners: dict[str, Scanner]) -> None:
    """Files are renamed, since gitleaks passes over folders of packages."""
    texts = [text for _, text in read_texts(folder.rglob("*"))]
    title = f"{folder.name}, {sum(map(len, texts)) >> 20} MiB: files with"
    report_texts(f"{title} a credential", scanners, texts, "credential")
    report_texts(f"{title} an injection", {"guard": scanners["guard"]}, texts, "injection")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--caisson", type=os.path.abspath, default="bin/caisson")
    parser.add_argument("--gitleaks", type=os.path.abspath, help="the program to compare with")
    parser.add_argument(
        "--ordinary", type=Path, action="append", default=[], help="a folder of unlabelled text"
    )
    options = parser.parse_args()
    own = {"guard": guard(options.caisson)}
    both = own | ({"gitleaks": gitleaks(options.gitleaks)} if options.gitleaks else {})
    for name, score, scanners in (
        ("noseyparker", score_nosey_parker, both),
        ("leaky-repo", score_leaky_repo, both),
        ("CredSweeper", score_credsweeper, both),
        ("agent-egress-bench", score_egress_bench, both),
        ("tensor-trust-data", score_tensor_trust, own),
        ("PIGuard", score_piguard, own),
        ("PurpleLlama", score_cyberseceval, own),
        ("presidio-research", score_presidio, own),
    ):
        if (options.data / name).is_dir():
            score(options.data / name, scanners)
        else:
            print(f"{name}: not in {options.data}")
    for folder in options.ordinary:
        score_ordinary(folder, both)


if __name__ == "__main__":
    main()
