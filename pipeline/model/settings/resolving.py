"""A source's settings: its declared defaults, then healthpipe.toml, then `--set`."""

from collections.abc import Mapping
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, create_model

from pipeline.errors import DeclarationError, UsageError, suggest
from pipeline.model.declaration.modes import MODES, LoadMode, Mode
from pipeline.model.declaration.source import CodeList, Parameter, Source
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.places import is_meant
from pipeline.model.settings.code_lists import codes_in, names_a_file
from pipeline.model.settings.fetch import FetchSettings
from pipeline.model.settings.parts import PartSettings
from pipeline.model.settings.sinks import SINK_FORMATS, Dhis2Settings, SinkSettings
from pipeline.model.settings.strict import Strict, Texts, split_list


def _known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (LookupError, OSError):
        raise ValueError("not a time zone such as Africa/Blantyre") from None
    return name


Link = Annotated[str, Field(pattern=r"^https?://\S+$")]
Share = Annotated[float, Field(ge=0, le=1)]


class TableSettings(Strict):
    file: str | None = None
    sheet: str | None = None
    parts: dict[str, PartSettings] = {}
    """A part is known by its name, or by a pattern."""
    hold_above: Share | None = None
    aliases: dict[str, Texts] = {}
    senders: Texts = []
    """These senders are expected in every batch or for every period. Any other is a finding."""

    @property
    def listed_senders(self) -> list[str]:
        return [" ".join(sender.split()) for sender in self.senders]


class Settings(PartSettings):
    mode: Mode = "snapshot"
    hold_above: Share = 0.10
    hold_if_shrunk_by: Share = 0.5
    due_every_days: float | None = Field(default=None, gt=0, le=36_500)
    due_after_days: int = Field(default=15, ge=0, le=3_650)
    alerts: Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)] = []
    ui_url: Link = "http://127.0.0.1:3000"
    console_url: Link = "http://127.0.0.1:3001"
    keep_superseded: int = Field(default=3, ge=0)
    two_digit_years_from: int | None = Field(default=None, ge=1000, le=9000)
    look_alikes: bool = True
    look_alike_threshold: float = Field(default=0.5, gt=0, lt=1)
    schedule: str = "0 2 * * *"
    timezone: Annotated[str, AfterValidator(_known_zone)] = "UTC"
    follow: bool = True
    built_in_sources: Texts | None = None
    settle_seconds: int = Field(default=15, ge=0)
    memory_limit: str = Field(default="1GB", pattern=r"(?i)^\d+(\.\d+)? ?[MGT]i?B$")
    threads: int | None = Field(default=None, ge=1)
    tables: dict[str, TableSettings] = {}
    sinks: dict[Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")], SinkSettings] = {}
    dhis2: Dhis2Settings = Dhis2Settings()
    fetch: FetchSettings | None = None

    @property
    def parameters(self) -> dict[str, object]:
        return {name: value for name, value in self if name not in Settings.model_fields}

    @property
    def load_mode(self) -> LoadMode:
        return MODES[self.mode]

    def of(self, table: Table) -> TableSettings:
        return self.tables.get(table.name, TableSettings())

    def of_part(self, table: Table | None, file: str, sheet: str | None) -> PartSettings:
        """`model_fields_set` names those that are set for this part in particular."""
        given = self.of(table).parts.items() if table else ()
        chosen = (part.model_dump(exclude_none=True) for name, part in given if is_meant(name, file, sheet))
        own = {name: value for part in chosen for name, value in part.items()}
        general = {name: getattr(self, name) for name in PartSettings.model_fields}
        return PartSettings.model_construct(set(own), **general | own)

    def threshold(self, table: Table) -> float:
        own = (self.of(table).hold_above, table.hold_above)
        return next((share for share in own if share is not None), self.hold_above)


def resolve(source: Source, stored: Mapping[str, Any], overrides: Mapping[str, str]) -> Settings:
    """Returns a source's settings. `stored` is the whole of healthpipe.toml, whose top-level values apply to all."""
    values: dict[str, Any] = {"mode": source.mode, "hold_above": source.hold_above}
    values |= {"date_order": source.date_order, "look_alikes": source.look_alikes}
    values["sinks"] = {kind: {"to": f"exports/{source.name}", "format": kind} for kind in source.exporters}
    values |= {name: parameter.default for name, parameter in source.parameters.items()}
    values |= {key: value for key, value in stored.items() if not isinstance(value, dict)}
    values = deepcopy(values | stored.get(source.name, {}))
    for dotted, value in overrides.items():
        *parents, last = dotted.removeprefix(f"{source.name}.").split(".")
        level = values
        for parent in parents:
            level = level.setdefault(parent, {})
            if not isinstance(level, dict):
                raise UsageError(f"Setting '{dotted}' is unknown: '{parent}' has no parts.")
        level[last] = value
    kinds = {name: _kind(parameter) for name, parameter in source.parameters.items()}
    for name in (name for name, kind in kinds.items() if kind is Texts):
        values[name] = _with_files_read(values[name], name, getattr(stored, "folder", Path()))
    model = _model(tuple(kinds.items()))
    try:
        settings = model(**values)
    except ValidationError as error:
        raise UsageError(_explain(source, model, error)) from None
    _check_names(source, settings)
    return settings


def variant_chosen(
    source: Source, home: Path, stored: Mapping[str, Any], overrides: Mapping[str, str]
) -> dict[str, str]:
    """Returns the setting that picks the source's variant, if it has any. With just one, that is the default."""
    if not (variants := source.variants):
        return {}
    names = variants.names(home)
    chosen = str(resolve(source, stored, overrides).parameters[variants.setting])
    return {variants.setting: names[0] if not chosen and len(names) == 1 else chosen}


def configure(
    source: Source, home: Path, stored: Mapping[str, Any], overrides: Mapping[str, str]
) -> tuple[Source, Settings]:
    """Returns the declaration and the settings with which one batch is run."""
    chosen = variant_chosen(source, home, stored, overrides)
    if source.variants:
        source = source.variants.load(home, chosen[source.variants.setting])
    return source, resolve(source, stored, {**overrides, **chosen})


def _with_files_read(given: object, setting: str, folder: Path) -> object:
    """A list may name files, and have codes of its own beside them."""
    items = [given] if names_a_file(given) and "," not in str(given) else split_list(given)
    if not isinstance(items, list | tuple):
        return [*codes_in(folder, given, setting)] if isinstance(given, Path) else given
    return [code for item in items for code in (codes_in(folder, item, setting) if names_a_file(item) else [item])]


def _kind(parameter: Parameter) -> Any:
    if isinstance(default := parameter.default, bool | int | float | str) and not isinstance(parameter, CodeList):
        return type(default)
    return dict[str, str] if isinstance(default, Mapping) else Texts


@cache
def _model(parameters: tuple[tuple[str, Any], ...]) -> type[Settings]:
    fields: dict[str, Any] = {name: (kind, ...) for name, kind in parameters}
    if taken := min(fields.keys() & {*Settings.model_fields, *dir(Settings), "as_of"}, default=None):
        raise DeclarationError(f"A parameter cannot be called '{taken}', which is a built-in setting.")
    return create_model("SourceSettings", __base__=Settings, **fields)


def _explain(source: Source, model: type[Settings], error: ValidationError) -> str:
    problem = error.errors()[0]
    path = [str(part) for part in problem["loc"]]
    if problem["type"] == "extra_forbidden":
        parts: dict[str, type[Strict]] = {"tables": TableSettings, "sinks": SinkSettings, "dhis2": Dhis2Settings}
        parts["fetch"] = FetchSettings
        fields = (PartSettings if len(path) > 4 else parts[path[0]] if len(path) > 1 else model).model_fields
        known = [field.alias or name for name, field in fields.items()]
        return f"Source '{source.name}' has no setting '{'.'.join(path)}'; {suggest(path[-1], known)}"
    if problem["type"] == "missing":
        return f"Setting '{'.'.join(path)}' is needed."
    reason = problem["msg"].removeprefix("Value error, ")
    given = (
        "that" if path[0] in ("sinks", "alerts", "fetch") else repr(problem["input"])
    )  # An address may hold a password.
    return f"Setting '{'.'.join(path)}' cannot be {given}: {reason[0].lower()}{reason[1:]}."


def check_format(source: Source, kind: str | None) -> None:
    if kind and kind not in (known := (*SINK_FORMATS, *source.exporters)):
        raise UsageError(f"Source '{source.name}' has no export format '{kind}'; {suggest(kind, known)}")


def _check_names(source: Source, settings: Settings) -> None:
    for sink in settings.sinks.values():
        check_format(source, sink.format)
    for name, own in settings.tables.items():
        table = source.table(name)
        for column in () if source.variants else own.aliases:
            table.column(column, f"setting 'tables.{name}.aliases'")
