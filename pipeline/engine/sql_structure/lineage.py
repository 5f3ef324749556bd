"""Which columns of which tables a query's columns are made from."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.scope import Scope, build_scope

from pipeline.engine.sql_structure.facts import Lineage
from pipeline.sqltext import fill, parameters_in

_AS_OF = "$as_of"
_TODAY = (exp.CurrentDate, exp.CurrentTimestamp)
_COUNTS = (exp.Count, exp.CountIf, exp.ApproxDistinct)
# These give one of their arguments' values, unchanged.
_PICKS = (exp.Alias, exp.Paren, exp.Coalesce, exp.Greatest, exp.Least, exp.Explode, exp.Array, exp.Min, exp.Max)
# These give a value of their first argument, and the rest says from which row.
_PICKS_FIRST = (
    exp.Filter,
    exp.Window,
    exp.Order,
    exp.AnyValue,
    exp.IgnoreNulls,
    exp.First,
    exp.Last,
    exp.Lag,
    exp.Lead,
)
_PICKS_BY = (exp.ArgMin, exp.ArgMax, exp.FirstValue, exp.LastValue)


def lineages(sql: str, tables: Mapping[str, list[str]], columns: Sequence[str | int]) -> list[Lineage]:
    return list(map(_Query(sql, tables).lineage, columns))


class _Untraceable(Exception):
    pass


class _Query:
    def __init__(self, sql: str, tables: Mapping[str, list[str]]) -> None:
        self._tables = tables
        schema: dict[str, dict[str, object]] = {}
        # sqlglot wants names of one length, so `source.layer.table` goes by `source__layer.table`.
        self._known_as = {table.replace(".", "__", table.count(".") - 1): table for table in self._tables}
        for short, qualified in self._known_as.items():
            (layer, table), columns, sql = short.split("."), self._tables[qualified], sql.replace(qualified, short)
            schema.setdefault(layer, {})[table] = dict.fromkeys(columns, "UNKNOWN")
        stand_ins = {name: ["x"] for name in parameters_in(sql)} | {"as_of": _AS_OF}
        try:
            parsed = sqlglot.parse_one(fill(sql, stand_ins, raw=False), dialect="duckdb")
            self._root = build_scope(qualify(parsed, "duckdb", schema=dict(schema), validate_qualify_columns=False))
        except Exception:  # DuckDB has run this SQL, and sqlglot can fail on it in many ways.
            self._root = None

    def lineage(self, column: str | int) -> Lineage:
        """A column that cannot be traced is taken to be made from everything."""
        found = Lineage()
        try:
            self._column(self._root, column, found, ())
        except (_Untraceable, IndexError):
            return Lineage.everything(self._tables)
        return found

    def _column(self, scope: Scope | None, column: str | int, found: Lineage, path: tuple[Scope, ...]) -> None:
        if scope is None or scope in path or not isinstance(query := scope.expression, exp.Select | exp.SetOperation):
            raise _Untraceable
        names = _names(scope)
        if isinstance(query, exp.SetOperation) and query.args.get("by_name"):
            column = column if isinstance(column, str) else names[column]
            having = [side for side in _sides(scope) if {column, "*"} & set(_names(side))]
            if not having:
                raise _Untraceable
            for side in having:
                self._column(side, column, found, (*path, scope))
            return
        if "*" in names or (isinstance(column, str) and column not in names):
            raise _Untraceable
        position = names.index(column) if isinstance(column, str) else column
        if isinstance(query, exp.SetOperation):
            for side in _sides(scope):
                self._column(side, position, found, (*path, scope))
        elif position >= len(query.selects) or any(each.find(exp.Columns) for each in query.selects):
            raise _Untraceable
        else:
            self._walk(scope, query.selects[position], found, (*path, scope))

    def _walk(self, scope: Scope, node: exp.Expr, found: Lineage, path: tuple[Scope, ...]) -> None:
        found.is_aggregate |= isinstance(node, exp.AggFunc)
        found.counts |= isinstance(node, (*_COUNTS, exp.Sum))
        parts: Iterable[exp.Expr] = ()
        if isinstance(node, exp.Column):
            self._source(scope, node, found, path)
        elif isinstance(node, exp.Star | exp.TableColumn | exp.Dot):
            raise _Untraceable
        elif isinstance(node, exp.Query):
            inner = next((each for each in scope.subquery_scopes if each.expression is node.unnest()), None)
            self._column(inner, 0, found, path)
        elif isinstance(node, _TODAY) or (isinstance(node, exp.Literal) and node.this == _AS_OF):
            found.reads_today, found.is_copy = True, False
        elif isinstance(node, (*_PICKS_FIRST, *_PICKS_BY)) or (isinstance(node, exp.Cast) and node.is_type("date")):
            parts = [node.this]
        elif isinstance(node, (*_COUNTS, exp.Exists)):
            found.is_copy = False
        else:
            found.is_copy &= isinstance(node, (*_PICKS, exp.Null, exp.Identifier))
            parts = node.iter_expressions()
        for part in parts:
            self._walk(scope, part, found, path)

    def _source(self, scope: Scope | None, column: exp.Column, found: Lineage, path: tuple[Scope, ...]) -> None:
        while scope and column.table not in scope.sources:
            scope = scope.parent
        source = scope.sources[column.table] if scope else None
        if not isinstance(source, exp.Table):
            self._column(source, column.name, found, path)
        elif column.name in self._tables.get(table := self._known_as.get(f"{source.db}.{source.name}", ""), ()):
            found.inputs.append((table, column.name))
        else:
            raise _Untraceable


def _names(scope: Scope) -> list[str]:
    if not isinstance(scope.expression, exp.Query):
        raise _Untraceable
    return scope.outer_columns or scope.expression.named_selects


def _sides(scope: Scope) -> Iterator[Scope]:
    """Yields the queries that a union is made of, at any depth where they are matched by name."""
    for side in scope.set_operation_scopes:
        both_by_name = scope.expression.args.get("by_name") and side.expression.args.get("by_name")
        yield from _sides(side) if both_by_name else [side]
