-- Macros that turn trimmed text into values. Each gives null for text that it cannot be sure of.

CREATE MACRO hp_is_plain_number(t) AS regexp_matches(t, '^-?\d+(\.(\d{1,2}|\d{4,}))?$|^-?(0|\d{4,})\.\d{3}$');

CREATE MACRO hp_is_plain_time(t) AS regexp_matches(t, '^[12]\d{3}-\d\d-\d\d([T ][0-2]\d:\d\d:\d\dZ?)?$');

CREATE MACRO hp_is_iso(t) AS regexp_matches(t, '^[12]\d{3}-\d\d-\d\d(T[0-2]\d:\d\d:\d\d(\.\d+)?(Z|[+-][01]\d:[0-5]\d)?)?$');

CREATE MACRO hp_iso_date(t) AS CASE WHEN hp_is_iso(t) THEN try_cast(left(t, 10) AS DATE) END;

CREATE MACRO hp_iso_timestamp(t) AS CASE
    WHEN NOT hp_is_iso(t) THEN NULL
    WHEN strlen(t) < 25 OR ends_with(t, 'Z') OR substr(t, -3, 1) <> ':' THEN try_cast(t AS TIMESTAMP)
    ELSE make_timestamp(epoch_us(try_cast(t AS TIMESTAMPTZ)))
END;

CREATE MACRO hp_is_compact_date(t) AS regexp_matches(t, '^[12]\d{7}(\.0+)?$');

CREATE MACRO hp_date_of_number(n) AS TRY(make_date(n // 10000, n // 100 % 100, n % 100));

CREATE MACRO hp_is_either_mark(t) AS regexp_matches(t, '^[+\-−]?[1-9]\d{0,2}[.,]\d{3}$');

CREATE MACRO hp_has_decimal_point(t) AS regexp_matches(
    t, '^[+\-−]?((\d+|[1-9]\d{0,2}([, ''’\x{a0}\x{202f}]\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?|\.\d+)([eE][+-]?\d+)?$'
);

CREATE MACRO hp_has_decimal_comma(t) AS regexp_matches(
    t, '^[+\-−]?((\d+|[1-9]\d{0,2}([. ''’\x{a0}\x{202f}]\d{3})+)(,\d+)?|,\d+)([eE][+-]?\d+)?$'
);

-- `marks` lists the decimal marks, and settles only values such as 1,234, which read both ways.
CREATE MACRO hp_number_text(t, marks) AS CASE
    WHEN hp_is_plain_number(t) THEN t
    WHEN hp_has_decimal_point(t) AND NOT (hp_is_either_mark(t) AND if(contains(t, ','), contains(marks, ','), marks = ','))
        THEN replace(regexp_replace(t, '[, ''’\x{a0}\x{202f}]', '', 'g'), '−', '-')
    WHEN hp_has_decimal_comma(t)
        THEN translate(regexp_replace(t, '[. ''’\x{a0}\x{202f}]', '', 'g'), ',−', '.-')
END;

CREATE MACRO hp_finite(x) AS CASE WHEN isfinite(x) THEN x END;

CREATE MACRO hp_whole(t) AS CASE WHEN regexp_matches(t, '^[+-]?\d+(\.0*)?$') THEN try_cast(t AS BIGINT) END;

CREATE MACRO hp_lost_digits(t) AS CASE
    WHEN contains(t, '+') OR t LIKE '_.%' OR t LIKE '_,%' THEN regexp_matches(t, '^\d([.,]\d+[eE]\+?|[eE]\+)\d+$')
END;

-- Excel's errors in several languages, LibreOffice's, and a cell that was too narrow to show its value.
CREATE MACRO hp_is_error(t) AS regexp_matches(
    t, '^(#[¡¿]?[\p{Lu}][\p{Lu}/0_.]+[!?]|#N/[ABD]|#NV|#BUSY|#GETTING_DATA|#{3,}|Err:\d{3})$'
);

-- How the reader writes a number that a spreadsheet has rounded.
CREATE MACRO hp_is_rounded(t) AS regexp_matches(t, '^\d\.\d{14}E\+\d\d$');

-- UTF-8 or another alphabet that was once read as Windows-1252, or a character that was lost.
CREATE MACRO hp_is_garbled(t) AS regexp_matches(
    t, replace('[ÂÃ]_|â€|(?:[Ä-Û]_){2}|[à-é]__[à-é]_|[¡-ÿ]{4}|\x{fffd}', '_', '[\x{80}-\x{bf}€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘•˜™š›œžŸ]')
);

-- What a spreadsheet makes of 1-4 or 10-14: a date cell, or that cell as it is saved in CSV.
CREATE MACRO hp_is_made_a_date(t, in_workbook) AS
    in_workbook AND regexp_matches(t, '^\d{4}-\d\d-\d\d$')
    OR regexp_matches(t, replace('^(\d\d?-_|_-\d\d)$', '_', '(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)'));

CREATE MACRO hp_sign(t) AS CASE WHEN t >= '<' THEN CASE
    WHEN regexp_matches(t, '^(<=|=<|≤|⩽|≦)') THEN '<='
    WHEN regexp_matches(t, '^(>=|=>|≥|⩾|≧)') THEN '>='
    WHEN regexp_matches(t, '^[<＜]') THEN '<'
    WHEN regexp_matches(t, '^[>＞]') THEN '>'
END END;

CREATE MACRO hp_without_sign(t) AS CASE
    WHEN t >= '<' THEN regexp_replace(t, '^(<=|=<|>=|=>|[=<>≤≥⩽⩾≦≧＜＞])[\s\x{a0}]*', '') ELSE t
END;

CREATE MACRO hp_without_unit(t, unit) AS CASE
    WHEN ends_with(lower(t), lower(unit)) THEN rtrim(t[:-length(unit) - 1], ' ' || chr(160) || chr(8239)) ELSE t
END;

CREATE MACRO hp_is_day_count(t) AS regexp_matches(t, '^([1-6]\d|7[0-2])\d{3}([.,]\d+)?$');

CREATE MACRO hp_time_of_day_count(t) AS
    TIMESTAMP '1899-12-30' + to_seconds(round(try_cast(replace(t, ',', '.') AS DOUBLE) * 86400));

-- An ISO date that would be another date with day and month swapped.
CREATE MACRO hp_is_swappable(t) AS regexp_matches(t, '^\d{4}-(0[1-9]|1[0-2])-(0[1-9]|1[0-2])($|[T ])') AND t[6:7] <> t[9:10];

CREATE MACRO hp_swapped(t) AS CASE WHEN hp_is_swappable(t) THEN t[:5] || t[9:10] || t[5:7] || t[11:] ELSE t END;

CREATE MACRO hp_first_of_month(t) AS CASE
    WHEN regexp_matches(t, '^\d{4}[-/M]?(0[1-9]|1[0-2])$') THEN t[:4] || '-' || t[-2:] || '-01'
    WHEN regexp_matches(t, '^\d\d?[-/.]\d{4}$') THEN t[-4:] || '-' || t[:-6] || '-1'
    WHEN regexp_matches(t, '^\pL+[-/., ]+(\d\d|\d{4})$') THEN '1 ' || t
    WHEN regexp_matches(t, '^\d{4}[-/., ]+\pL+$') THEN '1 ' || regexp_extract(t, '\pL+') || ' ' || t[:4]
    ELSE t
END;

-- `starts` has the first day of each month of another calendar, as days from 1970, 13 a year from the year `first`.
CREATE MACRO hp_day_in_calendar(y, m, d, starts, first) AS CASE
    WHEN m BETWEEN 1 AND 13 AND d BETWEEN 1 AND starts[13 * (y - first) + m + 1] - starts[13 * (y - first) + m]
    THEN DATE '1970-01-01' + CAST(starts[13 * (y - first) + m] + d - 1 AS INTEGER)
END;

-- With its date in ISO 8601. One whose year the calendar does not have is left as it is.
CREATE MACRO hp_gregorian(t, month_first, starts, first) AS list_transform(
    [regexp_extract(
        regexp_replace(
            regexp_replace(t, '^(\d{4})(\d\d)(\d\d)$', '\1-\2-\3'),
            '^(\d\d?)[-/. ] ?(\d\d?)[-/. ] ?(\d{4})', if(month_first, '\3-\1-\2', '\3-\2-\1')
        ),
        '^(\d{4})[-/.](\d\d?)[-/.](\d\d?)(.*)', ['y', 'm', 'd', 'rest']
    )],
    lambda p: CASE
        WHEN try_cast(p.y AS INTEGER) - first BETWEEN 0 AND len(starts) // 13 - 1
        THEN hp_day_in_calendar(p.y::INTEGER, p.m::INTEGER, p.d::INTEGER, starts, first)::VARCHAR || p.rest
        WHEN p.y <> '' OR regexp_matches(t, '\pL{3}') THEN t
    END
)[1];

CREATE MACRO hp_word(t) AS lower(strip_accents(t));

-- `words` maps the names of months to English, and words such as "de" to nothing.
CREATE MACRO hp_in_english(t, words) AS array_to_string(
    list_transform(regexp_extract_all(t, '\pL+|\PL+'), lambda word: coalesce(words[hp_word(word)], word)), ''
);

-- DuckDB would make IN a join, after which rows come in any order.
CREATE MACRO hp_boolean(t) AS CASE
    WHEN list_position(['true', 't', '1', '1.0', 'yes', 'y'], lower(t)) > 0 THEN true
    WHEN list_position(['false', 'f', '0', '0.0', 'no', 'n'], lower(t)) > 0 THEN false
END;

-- The numbers of 01/02/1975, whose order the text alone does not give.
CREATE MACRO hp_date_part(t, position) AS try_cast(
    regexp_extract(t, '^(\d{1,2})[-/. ] ?(\d{1,2})[-/. ] ?(\d{4}|\d\d)($|[T ,])', position) AS INTEGER
);

CREATE MACRO hp_day_text(t) AS regexp_replace(t, '(?i)(T|,? +(at +)?)\d{1,2}:\d\d.*$|(\d{4}):\d\d:\d\d.*$| +\d{1,2}\.\d\d(\.\d\d)?$', '\3');

-- A two-digit year lies in the hundred years that start with `first`.
CREATE MACRO hp_full_year(d, first) AS CASE
    WHEN year(d) >= 1000 THEN d
    WHEN year(d) < 100 THEN d + to_years(first - first % 100 + if(year(d) < first % 100, 100, 0))
END;

CREATE MACRO hp_day(t, month_first, century) AS CAST(
    hp_full_year(
        CASE
            WHEN regexp_matches(t, '^\d{4}[-/.]\d{1,2}[-/.]\d{1,2}$')
                THEN try_strptime(translate(t, '/.', '--'), '%Y-%m-%d')
            WHEN hp_is_compact_date(t) THEN try_strptime(left(t, 8), '%Y%m%d')
            WHEN regexp_matches(t, '^\d{1,2}[-/. ] ?\d{1,2}[-/. ] ?(\d{4}|\d\d)\.?$') THEN CASE
                WHEN month_first THEN try_strptime(trim(regexp_replace(t, '\D+', ' ', 'g')), '%m %d %Y')
                ELSE try_strptime(trim(regexp_replace(t, '\D+', ' ', 'g')), '%d %m %Y')
            END
            WHEN regexp_matches(t, '[A-Za-z]{3}.*\d') THEN try_strptime(
                trim(regexp_replace(
                    regexp_replace(lower(t), '^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(\d)(st|nd|rd|th)\b|(sep)t\b', '\2\4', 'g'),
                    '[-/., ]+', ' ', 'g'
                )),
                ['%d %b %Y', '%d %B %Y', '%b %d %Y', '%B %d %Y', '%d%b%Y', '%Y %b %d', '%Y %B %d']
            )
        END,
        CASE WHEN NOT regexp_matches(t, '\b00\d\d\b') THEN century END
    ) AS DATE
);

CREATE MACRO hp_clock_parts(t) AS regexp_extract(
    regexp_replace(upper(t), '([AP])\. ?M\.?', '\1M'),
    '^(?:[T:]|,? +(?:AT +)?)(\d{1,2})[:.](\d\d)(?:[:.](\d\d(?:\.\d+)?))? *(AM|PM)? *(?:Z|UTC|GMT)?(?:([+-])(\d\d?)(?::?(\d\d)(?::([0-5]\d))?)?)?$',
    ['hour', 'minute', 'second', 'half', 'sign', 'offset_hour', 'offset_minute', 'offset_second']
);

CREATE MACRO hp_digits(t) AS coalesce(try_cast(t AS DOUBLE), 0);

-- Seconds from the written day's midnight, in UTC.
CREATE MACRO hp_seconds(p) AS CASE
    WHEN p.hour <> '' AND hp_digits(p.hour) <= if(p.half = '', 23, 12) AND hp_digits(p.minute) < 60 AND hp_digits(p.second) < 60
         AND hp_digits(p.offset_hour) <= 14 AND hp_digits(p.offset_minute) < 60
    THEN 3600 * if(p.half = '', hp_digits(p.hour), hp_digits(p.hour) % 12 + if(p.half = 'PM', 12, 0))
        + 60 * hp_digits(p.minute) + hp_digits(p.second)
        - if(p.sign = '-', -1, 1) * (3600 * hp_digits(p.offset_hour) + 60 * hp_digits(p.offset_minute) + hp_digits(p.offset_second))
END;

-- As 08:00-09:00, which could as well be a time and its offset.
CREATE MACRO hp_has_slot(t) AS regexp_matches(t, ' \d\d?:\d\d ?[-–] ?\d\d?:\d\d$');

-- An offset has seconds only where clocks kept local mean time, which ended in 1972. Later, that is a span of time.
CREATE MACRO hp_is_too_late_for_seconds(t) AS
    regexp_matches(t, ':\d\d(\.\d+)? *[-+]\d\d?:?\d\d:\d\d$') AND NOT regexp_matches(t, '^(1[0-8]\d\d|19[0-6]\d|197[0-2])-');

-- Such as EAT or IST. Many stand for several zones.
CREATE MACRO hp_has_named_zone(t) AS regexp_matches(t, '\d:\d\d(\.\d+)?( ?[AP]M)? [A-Z]{3,5}( \d{4})?$') AND NOT regexp_matches(t, 'UTC|GMT');

CREATE MACRO hp_clock(t) AS CASE
    WHEN t = '' THEN 0
    WHEN hp_has_slot(t) THEN NULL
    ELSE list_transform([hp_clock_parts(t)], lambda p: hp_seconds(p))[1]
END;

-- A one-element list names an intermediate value, which a macro would otherwise compute at each use.
CREATE MACRO hp_moment(t, month_first, century) AS list_transform(
    list_transform(
        [regexp_replace(t, '^((?:[A-Za-z]{3} )?[A-Za-z]{3} +\d\d?) (\d\d:\S+(?: [A-Za-z]+)?) (\d{4})$', '\1 \3 \2')],  -- The year after the time.
        lambda whole: {'day': hp_day_text(whole), 'whole': whole}
    ),
    lambda p: {
        'day': hp_day(p.day, month_first, century),
        'seconds': CASE WHEN NOT hp_is_too_late_for_seconds(p.whole) THEN hp_clock(p.whole[length(p.day) + 1:]) END
    }
)[1];

CREATE MACRO hp_date(t, month_first, century) AS CASE
    WHEN hp_is_plain_time(t) THEN CAST(try_cast(t AS TIMESTAMP) AS DATE)
    WHEN NOT month_first AND regexp_matches(t, '^\d\d/\d\d/[12]\d{3}$') THEN CAST(try_strptime(t, '%d/%m/%Y') AS DATE)
    WHEN t IS NOT NULL THEN list_transform(
        [hp_moment(t, month_first, century)],
        lambda m: CASE WHEN m.seconds IS NOT NULL OR hp_has_slot(t) OR hp_has_named_zone(t) THEN m.day END
    )[1]
END;

CREATE MACRO hp_timestamp(t, month_first, century) AS CASE
    WHEN hp_is_plain_time(t) THEN try_cast(t AS TIMESTAMP)
    WHEN t IS NOT NULL THEN list_transform(
        [hp_moment(t, month_first, century)],
        lambda m: m.day + to_microseconds(CAST(round(m.seconds * 1e6) AS BIGINT))
    )[1]
END;

CREATE MACRO hp_offset_seconds(t) AS CASE WHEN strlen(t) <= 10 OR ends_with(t, 'Z') THEN 0 ELSE coalesce(list_transform(
    [regexp_extract(t, '[T :]\d{1,2}[:.]\d\d[^+-]*([+-])(\d\d?)(?::?(\d\d)(?::(\d\d))?)?$', ['sign', 'hours', 'minutes', 'seconds'])],
    lambda p: if(p.sign = '-', -1, 1) * (3600 * hp_digits(p.hours) + 60 * hp_digits(p.minutes) + hp_digits(p.seconds))::BIGINT
)[1], 0) END;

CREATE MACRO hp_written_day(moment, t) AS CAST(moment + to_seconds(hp_offset_seconds(t)) AS DATE);

-- It was written without a time.
CREATE MACRO hp_is_a_day(moment, t) AS CASE
    WHEN epoch_us(moment) % 86400000000 = 0 THEN NOT regexp_matches(t, '[T :]\d{1,2}[:.]\d\d($|[^.]|\.\d\d($|\D))') ELSE false
END;

-- Code lists held in settings. A list maps each code to itself; a map's results are accepted as spellings too.
CREATE MACRO hp_as_is(codes) AS list_transform(codes, lambda code: {'key': code, 'value': code});

CREATE MACRO hp_spellings(codes) AS map_entries(codes) || hp_as_is(map_values(codes));

CREATE MACRO hp_lookup(t, entries) AS entries[
    list_position(list_transform(entries, lambda entry: lower(entry.key)), lower(nfc_normalize(t)))
].value;
