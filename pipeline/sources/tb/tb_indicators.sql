WITH books AS (
    -- A facility's id may be written beside only one of its books.
    SELECT book_number, facility, district,
           coalesce(org_unit, min(org_unit) FILTER (facility IS NOT NULL) OVER (PARTITION BY facility, district)) AS org_unit
    FROM intermediary.books_with_locations
)

SELECT *, total_positive_outcome / total_treated AS treatment_success
FROM (
    SELECT facility, district, org_unit, hp_period(tb_reg_date, $period) AS period, /* metrics */
    FROM clean.tb_reg LEFT JOIN books USING (book_number)
    GROUP BY ALL
)
ORDER BY facility, district, org_unit, period
