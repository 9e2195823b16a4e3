"""From overrides and config files to plain values. Hydra parses the overrides and composes the groups."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, cast

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, QuotedString
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from sim.catalogue import SHIPPED, Catalogue, read_yaml
from sim.errors import InputError, unknown

Config = dict[str, Any]

PRIMARY = "prefixsim"
GROUPS = "workload", "router", "eviction", "timing"
CONFIG_SUFFIXES = ".yaml", ".yml"
TEXT_KEYS = "out", "config_dir"
MAX_POINTS = 100_000


@dataclass(frozen=True)
class Choice:
    """The values that one override gives to one key."""

    key: str
    values: list[Any]
    swept: bool = False
    may_add: bool = False


@dataclass(frozen=True)
class Point:
    swept: Config
    """The settings in which it differs from the other points, as the user wrote them."""
    given: Config
    """All that the user set."""
    config: Config
    changed: list[str]
    """The keys that the user moved from their defaults."""


def points(paths: Sequence[str], overrides: Sequence[str]) -> list[Point]:
    """Every combination of the values, the last key varying fastest. A YAML file among `paths` goes underneath."""
    choices = [choice for path in paths if path.lower().endswith(CONFIG_SUFFIXES) for choice in file_choices(path)]
    if traces := [str(Path(path).absolute()) for path in paths if not path.lower().endswith(CONFIG_SUFFIXES)]:
        choices.append(Choice("trace.paths", [traces]))
    typed = [_choice(override) for override in overrides]
    # A group that is picked again starts from its own defaults, not from what a file set for another option.
    picked = tuple(f"{choice.key}." for choice in typed if choice.key in GROUPS)
    replaced = {choice.key for choice in typed}
    choices = [choice for choice in choices if not choice.key.startswith(picked) and choice.key not in replaced]
    choices += {choice.key: choice for choice in typed}.values()
    if (count := prod(len(choice.values) for choice in choices)) > MAX_POINTS:
        raise InputError(f"The sweep has {count:,} points, over the limit of {MAX_POINTS:,}. Use fewer values.")
    composer = Composer()
    found = [composer.point(choices, values) for values in product(*(choice.values for choice in choices))]
    composer.check_all_used(choices)
    return found


def grid_config(points: list[Point]) -> Config:
    """A config file's values that give the same points again."""
    grid = {key: list({repr(p.swept[key]): p.swept[key] for p in points}.values()) for key in points[0].swept}
    config = {key: value for key, value in points[0].config.items() if key not in grid}
    for point in points:
        # The options of a swept group each bring their own defaults, so only what was set for them is kept.
        config |= {key: value for key, value in point.given.items() if key.split(".")[0] in grid and key not in grid}
    return config | {"sweep": grid}


def file_choices(path: str) -> Iterator[Choice]:
    """A config file holds only what it changes. It picks a group by `router: sticky`, `name:` or a defaults list."""
    values = read_yaml(Path(path))
    for entry in values.pop("defaults", None) or []:
        if isinstance(entry, dict):
            yield from (Choice(str(key).split()[-1].strip("/"), [name]) for key, name in entry.items())
        elif entry not in (PRIMARY, "_self_"):
            raise InputError(f"{path}: its defaults list can only pick groups. Name {entry}.yaml as another PATH.")
    for key, value in values.items():
        if key in GROUPS and isinstance(value, dict):
            if "name" in value:
                yield Choice(key, [value.pop("name")])
            yield from (Choice(f"{key}.{inner}", [setting], may_add=True) for inner, setting in value.items())
        elif key == "sweep" and isinstance(value, dict):
            for swept, listed in value.items():
                if not (isinstance(listed, list) and listed):
                    raise InputError(f"{path}: sweep.{swept} must be a list of values.")
                yield Choice(str(swept), listed, swept=True)
        elif key != "hydra":
            yield Choice(str(key), [value])


class Composer:
    """Composes once for each choice of groups, and applies the other values itself, which is far quicker."""

    def __init__(self) -> None:
        self._bases: dict[tuple[Any, ...], Config] = {}
        self._used: set[str] = set()
        self._unknown: dict[str, InputError] = {}

    def point(self, choices: list[Choice], values: tuple[Any, ...]) -> Point:
        given = {choice.key: value for choice, value in zip(choices, values, strict=True)}
        config_dir = str(Path(given["config_dir"]).absolute()) if given.get("config_dir") else None
        groups = {group: str(given[group]) for group in GROUPS if group in given}
        config = copy.deepcopy(self._base(groups, config_dir))
        for choice, value in zip(choices, values, strict=True):
            if choice.key not in GROUPS:
                self._apply(config, choice, value)
        config["config_dir"] = config_dir
        if "${" in repr(config):
            config = _resolve(config)
        swept = {choice.key: given[choice.key] for choice in choices if choice.swept}
        return Point(swept, given, config, list(_differences(config, self._base({}, None))))

    def _base(self, groups: dict[str, str], config_dir: str | None) -> Config:
        if (key := (config_dir, *groups.items())) not in self._bases:
            self._bases[key] = _compose(groups, config_dir)
        return self._bases[key]

    def check_all_used(self, choices: list[Choice]) -> None:
        """In a sweep over routers, say, a key may belong to only some of them."""
        for key, error in self._unknown.items():
            if key not in self._used:
                raise error

    def _apply(self, config: Config, choice: Choice, value: Any) -> None:
        *parents, name = choice.key.split(".")
        section = config
        for depth, step in enumerate([*parents, name]):
            if step not in section and not choice.may_add:
                prefix = "".join(f"{parent}." for parent in parents[:depth])
                choices = (prefix + key for key in section)
                self._unknown[choice.key] = InputError(unknown("setting", prefix + step, choices))
                return
            if depth < len(parents):
                if not isinstance(section.get(step), dict):
                    section[step] = {}
                section = section[step]
        self._used.add(choice.key)
        _merge(section, name, copy.deepcopy(value))


def _merge(section: Config, name: str, value: Any) -> None:
    if isinstance(value, dict) and isinstance(section.get(name), dict):
        for key, inner in value.items():
            _merge(section[name], key, inner)
    else:
        section[name] = value


def _differences(config: Config, defaults: Config, prefix: str = "") -> Iterator[str]:
    for key, value in config.items():
        if value != defaults.get(key):
            if isinstance(value, dict) and isinstance(defaults.get(key), dict):
                yield from _differences(value, defaults[key], f"{prefix}{key}.")
            else:
                yield f"{prefix}{key}"


def _choice(text: str) -> Choice:
    key, equals, typed = text.partition("=")
    if key in TEXT_KEYS and equals and typed != "null" and not typed.startswith(("'", '"')):
        return Choice(key, [typed])  # A path may hold spaces, commas and accents, which the grammar would not take.
    try:
        override = _parser().parse_override(text)
        if not override.is_sweep_override():
            value = None if override.is_delete() else _plain(override.value())
            return Choice(override.key_or_group, [value], may_add=text.startswith("+"))
        return Choice(override.key_or_group, _swept_values(override), swept=True, may_add=text.startswith("+"))
    except HydraException as error:
        problem = str(error).splitlines()[0]
        raise InputError(f"Cannot read '{text}': {problem}. Write key=value, or key=a,b to sweep.") from None


@cache
def _parser() -> OverridesParser:
    return OverridesParser.create()


def _swept_values(override: Override) -> list[Any]:
    if not (override.is_choice_sweep() or override.is_range_sweep()):
        raise InputError(f"Cannot sweep '{override.input_line}'. List its values, or give range(start,stop,step).")
    values = [_plain(value) for _, value in zip(range(MAX_POINTS + 1), override.sweep_iterator(), strict=False)]
    if not values:
        raise InputError(f"'{override.input_line}' has no values.")
    return values


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return value.text if isinstance(value, QuotedString) else value


def _resolve(config: Config) -> Config:
    try:
        return cast(Config, OmegaConf.to_container(OmegaConf.create(config), resolve=True))
    except OmegaConfBaseException as error:
        raise InputError(f"Setting {error.full_key}: {str(error).splitlines()[0]}.") from None


def _compose(groups: Mapping[str, str], config_dir: str | None) -> Config:
    catalogue = Catalogue(config_dir)
    for group, name in groups.items():
        catalogue.path(group, name)
    # The loader, unlike `hydra.compose`, leaves Hydra's global state alone, so it works inside a Hydra application.
    search_path = create_config_search_path(str(SHIPPED))
    if config_dir is not None:
        search_path.prepend("user", f"file://{config_dir}", anchor="main")
    try:
        overrides = [f"{group}='{name}'" for group, name in groups.items()]
        composed = ConfigLoaderImpl(search_path).load_configuration(PRIMARY, overrides, RunMode.RUN, from_shell=False)
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise InputError(f"In {config_dir}: {' '.join(str(error).split())}") from None
    config = cast(Config, OmegaConf.to_container(composed))
    picked = config.pop("hydra")["runtime"]["choices"]
    for group in GROUPS:
        config[group] = {"name": None} | config[group] | {"name": picked[group]}
    return config
