"""Configuration: an argument, then a `TEALTIGER_*` variable, then `tealtiger.toml`."""

import os
import re
import tomllib
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Annotated, Any, TypedDict

import msgspec

from tealtiger.actions import GovernanceMode
from tealtiger.money import MAX_DOLLARS
from tealtiger.names import check_name, suggest
from tealtiger.paths import check_store_in_working_directory, path_from, url_from

_PREFIX = "TEALTIGER_"
_FILE_VARIABLE = "TEALTIGER_CONFIG"
# Kubernetes sets these for any service whose name starts with "tealtiger".
_SERVICE_LINK = re.compile(r".*_(SERVICE_HOST|PORT)(_.*)?")
_YEAR = 366 * 86_400
_PATHS = {"backend": url_from, "policy_file": path_from, "state_dir": path_from}

Dollars = Annotated[float, msgspec.Meta(ge=0, le=MAX_DOLLARS)]
Patience = Annotated[float, msgspec.Meta(ge=0, le=_YEAR)]
Lifetime = Annotated[float, msgspec.Meta(gt=0, le=_YEAR)]
Text = Annotated[str, msgspec.Meta(min_length=1)]


class Price(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Dollars per million tokens. Cached tokens cost the same as other input unless priced."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None


class Settings(msgspec.Struct, frozen=True):
    """A guard's settings. It has one read-only attribute for each setting in `docs/configuration.md`."""

    backend: str = "memory://"
    namespace: str = "default"
    session: str = "default"
    mode: GovernanceMode | None = None
    policy_file: Text | None = None
    audit_key: Text | None = None
    state_dir: Text | None = None
    follow_policies: bool = False
    hold_seconds: Lifetime = 900.0
    budget_wait_seconds: Patience = 10.0
    referral_seconds: Lifetime = 86_400.0
    referral_wait_seconds: Patience = 0.0
    denial_text: Text | None = None
    pending_text: Text | None = None
    prices: dict[str, Price] = {}
    tool_costs: dict[str, Dollars] = {}

    def __repr__(self) -> str:
        return f"Settings(namespace={self.namespace!r}, ...)"  # the URL and the key are secrets


class Options(TypedDict, total=False):
    """A guard's other keyword arguments. `docs/configuration.md` describes each."""

    namespace: str | None
    policy_file: str | os.PathLike[str] | None
    audit_key: str | None
    state_dir: str | os.PathLike[str] | None
    follow_policies: bool
    hold_seconds: float
    budget_wait_seconds: float
    referral_seconds: float
    referral_wait_seconds: float
    denial_text: str | None
    pending_text: str | None
    prices: Mapping[str, Mapping[str, float]]
    tool_costs: Mapping[str, float]


_TYPES = {field.name: field.type for field in msgspec.structs.fields(Settings)}


def load_settings(**arguments: Any) -> Settings:
    """Read the settings as a guard would, with these arguments over the environment and `tealtiger.toml`."""
    given = {
        name: _checked(name, value, "Argument") for name, value in arguments.items() if value is not None
    }
    chosen = _from_folder(Path(), _from_environment() | given)
    return Settings(**_from_file(chosen) | chosen)


def _from_folder(folder: Path, values: dict[str, Any]) -> dict[str, Any]:
    """With each path made absolute, so that a change of working directory changes nothing."""
    return values | {name: _PATHS[name](folder, values[name]) for name in values.keys() & _PATHS}


def _from_file(overridden: Container[str]) -> dict[str, Any]:
    if os.environ.get(_FILE_VARIABLE) == "":
        raise ValueError(f"{_FILE_VARIABLE} is empty. Unset it, or give it the path of a settings file.")
    path = Path(os.path.expanduser(os.environ.get(_FILE_VARIABLE, "tealtiger.toml")))
    if _FILE_VARIABLE not in os.environ and not path.exists():
        return {}
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise ValueError(f"Cannot read {path}: {error}") from None
    values = {name: _checked(name, value, f"{path}: setting") for name, value in table.items()}
    if "backend" in values and "backend" not in overridden:
        check_store_in_working_directory(path, values["backend"])
    return _from_folder(path.parent, values)


def _from_environment() -> dict[str, Any]:
    names = {_PREFIX + name.upper(): name for name in _TYPES}
    values = {}
    for variable, text in os.environ.items():
        if variable in names:
            values[names[variable]] = _checked(names[variable], text, f"{variable}: setting")
        elif (
            variable.startswith(_PREFIX)
            and variable != _FILE_VARIABLE
            and not _SERVICE_LINK.fullmatch(variable)
        ):
            raise ValueError(f"Unknown variable {variable}. {suggest(variable, [*names, _FILE_VARIABLE])}")
    return values


def check_mode(what: str, mode: object) -> GovernanceMode:
    if str(mode).upper() not in GovernanceMode.__members__:
        raise ValueError(f"{what} cannot be {mode!r:.40}. {suggest(str(mode), GovernanceMode.__members__)}")
    return GovernanceMode(str(mode).upper())


def _checked(name: str, value: Any, origin: str) -> Any:
    """Errors name the setting and never quote a value that could hold a password."""
    if name not in _TYPES:
        raise ValueError(f"{origin} {name!r} is unknown. {suggest(name, _TYPES)}")
    if name in ("namespace", "session"):
        return check_name(f"{origin} {name!r}", value)
    if name == "mode":
        return check_mode(f"{origin} 'mode'", value)
    try:
        if name in ("prices", "tool_costs") and isinstance(value, str):
            return msgspec.json.decode(value, type=_TYPES[name])
        return msgspec.convert(
            os.fspath(value) if isinstance(value, os.PathLike) else value, _TYPES[name], strict=False
        )
    except msgspec.DecodeError as error:
        raise ValueError(f"{origin} {name!r} is wrong: {error}") from None
