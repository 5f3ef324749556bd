-- FHIR's data types as text. A terminology goes by its URL, or in older systems by its OID.
CREATE MACRO loinc() AS ['http://loinc.org', 'urn:oid:2.16.840.1.113883.6.1'];
CREATE MACRO snomed() AS ['http://snomed.info/sct', 'urn:oid:2.16.840.1.113883.6.96'];
CREATE MACRO rxnorm() AS ['http://www.nlm.nih.gov/research/umls/rxnorm', 'urn:oid:2.16.840.1.113883.6.88'];
CREATE MACRO icd10() AS [
    'http://hl7.org/fhir/sid/icd-10-cm', 'http://hl7.org/fhir/sid/icd-10', 'urn:oid:2.16.840.1.113883.6.90',
    'urn:oid:2.16.840.1.113883.6.3'
];
-- Each country's own edition has a URL of its own.
CREATE MACRO is_icd10(system) AS system IN icd10() OR regexp_matches(system, '(?i)icd.?10');
CREATE MACRO clinical() AS ['http://terminology.hl7.org/CodeSystem/condition-clinical'];
CREATE MACRO verification() AS ['http://terminology.hl7.org/CodeSystem/condition-ver-status'];

CREATE MACRO coding_in(concept, best, next_best) AS concept.coding[
    CASE WHEN len(concept.coding) = 1 THEN 1 ELSE coalesce(
        list_position(list_transform(concept.coding, lambda each: each.system IN best), true),
        list_position(list_transform(concept.coding, lambda each: each.system IN next_best), true),
        1
    ) END
];

CREATE MACRO label_of(concept, coding) AS coalesce(coding.display, concept.text);

-- A reference to another type of resource stays whole, so that Group/1 is not taken for Patient/1.
CREATE MACRO id_in(reference, type) AS CASE
    WHEN starts_with(reference, 'urn:uuid:') THEN reference[10:]
    WHEN starts_with(reference, type || '/') AND NOT contains(reference, '/_history/') THEN reference[len(type) + 2:]
    ELSE coalesce(nullif(regexp_extract(reference, '(?:^|/)' || type || '/([^/?]+)(?:/_history/[^/]+)?$', 1), ''), reference)
END;

CREATE MACRO joined(texts, between_them) AS nullif(array_to_string(texts, between_them), '');

-- One word, so that several can stand in a cell with spaces between.
CREATE MACRO word_of(system, value) AS replace(coalesce(system, '') || '|' || value, ' ', '%20');

CREATE MACRO codings_of(concept) AS CASE WHEN len(concept.coding) > 1
    THEN joined(list_transform(concept.coding, lambda each: word_of(each.system, each.code)), ' ')
END;

-- A reference may leave out the identifier's system.
CREATE MACRO identifiers_of(identifiers) AS joined(list_sort(list_distinct(flatten(list_transform(
    identifiers, lambda each: [word_of(each.system, each.value), word_of(NULL, each.value)]
)))), ' ');

CREATE MACRO is_search(link, type) AS contains(link.reference, type || '?identifier=');

CREATE MACRO identifier_in(link, type) AS CASE
    WHEN link.reference IS NULL THEN word_of(link.identifier.system, link.identifier.value)
    WHEN is_search(link, type) THEN list_transform(
        [replace(try(url_decode(split_part(link.reference, '?identifier=', 2))), ' ', '%20')],
        lambda sought: if(contains(sought, '|'), sought, '|' || sought)
    )[1]
END;

CREATE MACRO referred_to(link, type) AS CASE WHEN NOT is_search(link, type) THEN id_in(link.reference, type) END;

CREATE MACRO linked(links, kind) AS list_transform(
    list_filter(links, lambda each: each.type = kind), lambda each: referred_to(each.other, 'Patient')
);

-- A name that is only text, as "Family, Given" or "Given Family". The family name comes last.
CREATE MACRO words_of_name(text) AS list_filter(
    regexp_split_to_array(regexp_replace(text, '^([^,]+),(.+)$', '\2 \1'), '[\s,]+'), lambda word: word <> ''
);

CREATE MACRO years_of(age) AS try_cast(age.value AS DOUBLE) / CASE lower(coalesce(age.code, age.unit, 'a'))
    WHEN 'mo' THEN 12 WHEN 'months' THEN 12 WHEN 'wk' THEN 52.18 WHEN 'weeks' THEN 52.18 WHEN 'd' THEN 365.25
    WHEN 'days' THEN 365.25 WHEN 'a' THEN 1 WHEN 'years' THEN 1 WHEN 'yr' THEN 1
END;

CREATE MACRO in_use(items, wanted) AS coalesce(
    list_filter(items, lambda each: each.use = wanted)[1],
    list_filter(items, lambda each: coalesce(each.use, '') NOT IN ('old', 'maiden', 'nickname', 'temp'))[1],
    items[1]
);

CREATE MACRO extended(extensions, ending) AS list_filter(extensions, lambda each: ends_with(each.url, ending))[1];

CREATE MACRO first_known(words, parts) AS list_any_value(list_transform(parts, lambda each: words[each.valueCoding.code]));
CREATE MACRO race_of(parts) AS first_known(
    MAP {'2106-3': 'white', '2054-5': 'black', '2028-9': 'asian', '1002-5': 'native', '2076-8': 'hawaiian',
         '2131-1': 'other'},
    parts
);
CREATE MACRO ethnicity_of(parts) AS first_known(MAP {'2135-2': 'hispanic', '2186-5': 'nonhispanic'}, parts);

CREATE MACRO class_of(code) AS CASE code
    WHEN 'AMB' THEN 'ambulatory' WHEN 'EMER' THEN 'emergency' WHEN 'IMP' THEN 'inpatient' WHEN 'ACUTE' THEN 'inpatient'
    WHEN 'NONAC' THEN 'inpatient' WHEN 'HH' THEN 'home' WHEN 'VR' THEN 'virtual' ELSE code
END;

CREATE MACRO category_of(categories) AS CASE
    WHEN len(categories) = 1 AND len(categories[1].coding) = 1 THEN categories[1].coding[1].code
    ELSE coding_in(
        {'coding': flatten(list_transform(categories, lambda each: each.coding))},
        ['http://terminology.hl7.org/CodeSystem/observation-category'], ['']
    ).code
END;

-- With its system, so that a code of digits is not taken for a number.
CREATE MACRO token_of(coding) AS coalesce(coding.system, '') || '|' || coding.code;

CREATE MACRO range_of(low, high) AS coalesce(low || ' to ' || high, '>=' || low, '<=' || high);

-- An observation's own result, which is number 0, or one of its components'.
CREATE MACRO result_in(o, number) AS {
    'number': number,
    'coding': coding_in(o.code, loinc(), snomed()),
    'codings': codings_of(o.code),
    'description': label_of(o.code, coding_in(o.code, loinc(), snomed())),
    'value': coalesce(
        coalesce(o.valueQuantity.comparator, '') || o.valueQuantity.value, o.valueString, o.valueInteger, o.valueBoolean,
        label_of(o.valueCodeableConcept, coding_in(o.valueCodeableConcept, snomed(), loinc())),
        token_of(coding_in(o.valueCodeableConcept, snomed(), loinc())),
        range_of(o.valueRange.low.value, o.valueRange.high.value),
        o.valueRatio.numerator.value || ':' || o.valueRatio.denominator.value,
        o.valueSampledData.data, o.valueTime, o.valueDateTime, range_of(o.valuePeriod.start, o.valuePeriod.end)
    ),
    'units': coalesce(
        CASE WHEN o.valueQuantity.system = 'http://unitsofmeasure.org' THEN o.valueQuantity.code END,
        o.valueQuantity.unit, o.valueQuantity.code, o.valueRange.low.unit, o.valueRange.high.unit
    ),
    'type': if(coalesce(o.valueQuantity.value, o.valueInteger) IS NULL, 'text', 'numeric')
};

CREATE MACRO is_partial(t) AS CASE WHEN strlen(t) < 8 THEN regexp_matches(t, '^\d{4}(-(0[1-9]|1[0-2]))?$') ELSE false END;
CREATE MACRO date_in(words) AS nullif(regexp_extract(trim(words), '^(19|20)\d\d(-\d\d){0,2}$'), '');
CREATE MACRO whole_date(t) AS CASE WHEN is_partial(t) THEN left(t || '-01-01', 10) ELSE t END;

-- An end covers its whole year, month or day, and so is not before a start within that.
CREATE MACRO whole_end(t, start) AS CASE
    WHEN strlen(t) <= 10 AND starts_with(start, t) THEN whole_date(start) ELSE whole_date(t)
END;
