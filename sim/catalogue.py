"""Models, providers and GPUs are YAML files: ours, or the user's own."""

from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar

import yaml

from sim.errors import InputError, unknown
from sim.schema import validate

T = TypeVar("T")

SHIPPED = Path(str(files("sim.configs")))


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        values = yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except yaml.YAMLError as error:
        raise InputError(f"{path}: not valid YAML: {getattr(error, 'problem', 'unreadable')}{_line(error)}.") from None
    if not isinstance(values, dict):
        raise InputError(f"{path}: expected a YAML mapping of keys to values.")
    return values


def _line(error: yaml.YAMLError) -> str:
    mark = getattr(error, "problem_mark", None)
    return f", on line {mark.line + 1}" if mark else ""


_read_shipped = cache(read_yaml)


class Catalogue:
    """Finds `<group>/<name>.yaml`, first in the user's folder and then among the shipped files."""

    def __init__(self, config_dir: str | None) -> None:
        self.folders = [SHIPPED] if config_dir is None else [SHIPPED, Path(config_dir)]
        if not self.folders[-1].is_dir():
            raise InputError(f"Setting config_dir: there is no folder {config_dir}.")

    def paths(self, group: str) -> dict[str, Path]:
        return {path.stem: path for folder in self.folders for path in (folder / group).glob("*.yaml")}

    def path(self, group: str, name: str) -> Path:
        paths = self.paths(group)
        if name not in paths:
            raise InputError(
                f"{unknown(group, name, paths)} To add one, write {group}/NAME.yaml in a folder, and set config_dir."
            )
        return paths[name]

    def values(self, group: str, name: str) -> dict[str, Any]:
        path = self.path(group, name)
        return _read_shipped(path) if path.is_relative_to(SHIPPED) else read_yaml(path)

    def load(self, group: str, name: str, schema: type[T]) -> T:
        return validate(self.values(group, name), schema, source=f"{group}/{name}.yaml")
