"""Explain a signature, those in a request or an answer, or what became of each in a recorded conversation."""

import argparse
import json
import os
import re

import msgspec

from streamsig import protocols
from streamsig.cli.terminal import chosen, read_input, report, say, write
from streamsig.cli.tracing import RecordedExchange, fates
from streamsig.errors import MalformedError, shorten
from streamsig.formats.jsonio import JSONObject, load_object, present
from streamsig.protocols import ProtocolName
from streamsig.provenance.carried import Carried, is_carried
from streamsig.provenance.inspection import carriers_in, inspect_carried, inspect_signature
from streamsig.signature import Finding, Target, check_history, decide
from streamsig.signature.checking import signatures_in
from streamsig.testing.files import in_memory, load
from streamsig.testing.recordings import Recording

_FILE_NAME = re.compile(r".{1,250}\.[A-Za-z]{1,6}")  # base64 has no dots
_ONE_VALUE = re.compile(rb"\s*+(?!data:)[^\s{\[]++\s*+")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("what", metavar="VALUE|PATH", help="a signature, a file, a folder, or - for standard input")
    parser.add_argument("--for", dest="target", choices=protocols.NAMES, help="say what this upstream would be sent")
    parser.add_argument("--model", help="the upstream's model, which a Chat upstream needs in order to keep anything")
    parser.add_argument("--antigravity", action="store_true", help="with --for gemini: the upstream is Antigravity")
    parser.add_argument("--from", dest="source", choices=protocols.NAMES, help="the input's protocol (default: detect)")
    parser.add_argument("--exchange", type=int, metavar="N", help="show only this answer, counted from 1")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(options: argparse.Namespace) -> int:
    target = Target.of(options.target, options.model, antigravity=options.antigravity) if options.target else None
    what = options.what
    is_file = what == "-" or os.path.exists(what) or (_FILE_NAME.fullmatch(what) and not is_carried(what))
    is_folder = os.path.isdir(what)
    data = read_input(what) if is_file and not is_folder else os.fsencode(what)
    file = in_memory(data) if is_file and not is_folder else None
    findings: list[Finding] = []
    if is_folder or (file and file.is_archive):
        rows, findings = _of_recordings(file.load() if file else load(what), options, target)
    elif not file or _ONE_VALUE.fullmatch(data):
        rows = _of_value(data.decode(errors="replace").strip().strip('"'), options.source, target)
    elif protocol := _protocol_of_request(data, options.source):
        rows = [_row(f.path, f.carried, target, f.first_call, f.is_carrier) for f in signatures_in(data, protocol)]
        findings = check_history(data, protocol, model=None if target else options.model, depth="strict")
        if target:  # the rows already say what becomes of each signature
            findings = [finding for finding in findings if finding.tier == "pairing" or target.protocol == protocol]
    else:
        rows, findings = _of_recordings(file.load(), options, target)
        for note in file.notes:
            report(f"note: {note}")

    if options.json:
        write(json.dumps({"signatures": rows, "findings": msgspec.to_builtins(findings)}, indent=2).encode() + b"\n")
    else:
        _print(rows, findings)
    return int(any(finding.is_fatal for finding in findings))


def _of_value(value: str, provenance: ProtocolName | None, target: Target | None) -> list[JSONObject]:
    if inspect_signature(value).blocks:
        container, inside = carriers_in(value)
        return [_row(f"{container}[{index}]", carried, target) for index, carried in enumerate(inside)]
    return [_row("value", Carried.parse(value) or value, target, provenance=provenance)]


def _protocol_of_request(data: bytes, given: ProtocolName | None) -> ProtocolName | None:
    """Return None if the data is not a request. Raise if it looks like one but is not valid JSON."""
    try:
        body = load_object(data)
    except MalformedError:
        if re.search(rb'"(messages|contents|input)"\s*:\s*[\["]', data) and not re.search(rb"^data:|\A\[", data, re.M):
            raise
        return None
    recognised = next((name for name in protocols.NAMES if protocols.get(name).recognises_request(body)), None)
    return recognised and (given or recognised)


def _of_recordings(
    recordings: list[Recording], options: argparse.Namespace, target: Target | None
) -> tuple[list[JSONObject], list[Finding]]:
    exchanges = [RecordedExchange(number, recording, options.source) for number, recording in chosen(recordings, None)]
    rows: list[JSONObject] = []
    findings = []
    for number, _ in chosen(recordings, options.exchange):
        exchange = exchanges[number - 1]
        prefix = f"answer[{number}]." if len(exchanges) > 1 else ""
        for issued, fate in zip(exchange.issued, fates(exchange, exchanges), strict=True):
            path = f"{prefix}block[{issued.block}]"
            row = _row(path, issued.carried, target, issued.first_call, issued.is_carrier) | {"answer": number}
            if exchange.has_request:
                row["returned"] = msgspec.to_builtins(fate)
            rows.append(row)
            if fate.verdict in ("changed", "lost"):
                # Vendors need the signatures of a turn that called a tool, and accept other turns without theirs.
                is_fatal = fate.verdict == "changed" or bool(exchange.call_count)
                findings.append(Finding(path, "replay", f"{fate.verdict}: {fate.detail}", is_fatal))
        if exchange.failure:
            findings.append(Finding(f"{prefix}block[{exchange.block_count}]", "replay", exchange.failure))
    return rows, findings


def _row(
    path: str,
    signature: Carried | str,
    target: Target | None,
    first_call: bool = False,
    is_carrier: bool = True,
    provenance: ProtocolName | None = None,
) -> JSONObject:
    if isinstance(signature, Carried):
        found, value = inspect_carried(signature), signature.signature
    else:
        family = protocols.get(provenance).signatures.vendor_family if provenance else None
        found, value = inspect_signature(signature, as_gemini=family == "gemini"), signature
    decision = decide(signature, target, provenance=provenance, first_call=first_call) if target else None
    return present(
        path=path,
        value=shorten(value),
        provider=found.provider,
        envelope=found.envelope,
        carrier=found.carrier if is_carrier else None,
        details=found.details,
        reason=found.reason or None,
        decision={"action": decision.action, "reason": decision.reason} if decision else None,
    )


def _print(rows: list[JSONObject], findings: list[Finding]) -> None:
    for row in rows:
        say(f"{row['path']}: {row['value']}")
        facts = {key: row[key] for key in ("provider", "envelope", "carrier", "reason") if key in row} | row["details"]
        if fate := row.get("returned"):
            facts["returned"] = f"{fate['verdict']}: {fate['detail']}"
        if decision := row.get("decision"):
            facts["there"] = f"{decision['action']}: {decision['reason']}"
        for name, fact in facts.items():
            say(f"  {name:21} {fact}")
    if not rows:
        say("no signatures")
    for finding in findings:
        say(f"{'fault' if finding.is_fatal else 'warning'} at {finding.path} ({finding.tier}): {finding.message}")
