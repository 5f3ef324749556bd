from pipeline import Damage

_FRESH_ID = "md5('drill' || _row || patient_id)::UUID"

DRILL = [
    Damage("Encounter repeated", table="encounters", rows=40, expect="DQ1", repeat=True),
    Damage(
        "A1c replaced by a glucose value",
        table="observations",
        rows=20,
        expect="DQ3",
        action="correct",
        eligible="code = '4548-4'",
        set={"value": "round(200 + 200 * _chance)::INTEGER"},
    ),
    Damage(
        "Observation's patient id blank or unknown",
        table="observations",
        rows=150,
        expect="DQ2",
        set={"patient_id": f"CASE WHEN _n % 2 = 0 THEN {_FRESH_ID} END"},
    ),
    Damage(
        "Birth year impossible",
        table="patients",
        rows=8,
        expect="DQ4",
        set={"birth_date": "(birth_date + to_years(if(_n % 2 = 0, 200, -200)))::DATE"},
    ),
    Damage(
        "Encounter's end put before its start",
        table="encounters",
        rows=25,
        expect="DQ5",
        set={"ended_at": "started_at - to_minutes(1 + (2880 * _chance)::INTEGER)"},
    ),
    Damage(
        "Patient repeated under a new id",
        table="patients",
        rows=6,
        expect="DQ6",
        action="review",
        repeat=True,
        eligible="first_name IS NOT NULL AND last_name IS NOT NULL",
        set={"patient_id": _FRESH_ID, "last_name": "if(_n % 2 = 0, upper(last_name), last_name)"},
    ),
]
