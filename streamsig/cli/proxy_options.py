"""The options that describe a proxy, for the commands that start one."""

import argparse
from collections.abc import Mapping
from typing import cast

from msgspec.structs import replace

from streamsig import protocols, providers
from streamsig.errors import UsageError
from streamsig.gateway.config import Config, load_config
from streamsig.gateway.upstreams import Upstream
from streamsig.http.proxy import Proxy
from streamsig.testing.serving import replayed

_FOR_ONE_UPSTREAM = ("provider", "base_url", "small_model", "key_env", "region", "project")


def add_proxy_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--upstream", type=str.lower, choices=protocols.NAMES, help="the protocol of the one upstream")
    source.add_argument("--config", metavar="FILE", help="a TOML file that routes model names to upstreams")
    source.add_argument(
        "--replay", metavar="PATH", nargs="+", help="answer from these recorded files or folders; needs no key"
    )
    one = parser.add_argument_group("the one upstream")
    one.add_argument(
        "--provider", metavar="NAME", help=f"gives its URL, key and protocol: {', '.join(providers.NAMES)}"
    )
    one.add_argument("--model", help="replaces the model that clients ask for")
    one.add_argument("--small-model", metavar="MODEL", help="the model for the agents' titles and routing calls")
    one.add_argument("--base-url", metavar="URL", help="by default, the provider's")
    one.add_argument("--key-env", metavar="NAME", help="the variable that holds its key")
    one.add_argument("--region", help="for Bedrock and Vertex")
    one.add_argument("--project", help="for Vertex and Antigravity")
    parser.add_argument("--max-output-tokens", type=int, metavar="N", help="the model's cap, if streamsig lacks it")
    parser.add_argument("--record", metavar="DIR", help="save each exchange with an upstream in this folder")
    parser.add_argument("--timeout", type=float, default=600, help="seconds that an upstream or a client may stall")
    parser.add_argument(
        "--no-carry-in-ids", action="store_true", help="keep call ids short, for clients that limit their length"
    )
    parser.add_argument("--verbose", action="store_true", help="log every note")


def build_proxy(options: argparse.Namespace, config: Config, token: str | None) -> Proxy:
    if not options.timeout > 0:
        raise UsageError("--timeout must be above 0")
    return Proxy(
        config.upstreams,
        token=token,
        timeout=options.timeout,
        transport=replayed(options.replay, options.model)[1] if options.replay else None,
        traits=config.traits,
        record=options.record,
        carry_in_ids=config.carry_in_ids and not options.no_carry_in_ids,
    )


def config_of(options: argparse.Namespace) -> Config:
    replaced = (*_FOR_ONE_UPSTREAM, "model") if options.config else _FOR_ONE_UPSTREAM if options.replay else ()
    if given := [f"--{name.replace('_', '-')}" for name in replaced if getattr(options, name)]:
        source = "--config" if options.config else "--replay"
        raise UsageError(f"{source} does not take the options for the one upstream: {', '.join(given)}")
    if options.config:
        config = load_config(options.config)
    else:
        upstreams = replayed(options.replay, options.model)[0] if options.replay else [_one_upstream(options)]
        config = Config(upstreams, {})
    if options.max_output_tokens is None:
        return config
    if options.max_output_tokens < 1:
        raise UsageError("--max-output-tokens must be above 0")
    in_file = cast("Mapping[str, object]", config.traits.get("*", {}))  # a file holds only tables
    for_all = {**in_file, "max_output_tokens": options.max_output_tokens}
    return replace(config, traits={**config.traits, "*": for_all})


def _one_upstream(options: argparse.Namespace) -> Upstream:
    if not (options.upstream or options.provider):
        raise UsageError("give --provider, --upstream, --config or --replay")
    return Upstream(
        options.upstream or providers.get(options.provider).protocol_for(options.model, options.base_url),
        options.base_url,
        options.model,
        small_model=options.small_model,
        key_env=options.key_env,
        provider=options.provider,
        region=options.region,
        project=options.project,
    )
