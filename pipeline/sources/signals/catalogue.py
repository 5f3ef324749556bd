"""The built-in signals. The names and ids down to PROCEDURE are the ones that existing models expect."""

from typing import NamedTuple

TYPES = {
    "my_SVal": "V(f)",
    "my_SInt": "V(i)",
    "my_SDateVal": "T(i),V(f)",
    "my_SDateVal2": "T(i),V(f,f)",
    "my_SDateInt": "T(i),V(i)",
    "my_S2Date": "T(i,i)",
    "my_DateShort2": "T(i),V(s,s)",
    "my_DateRangeInt2": "T(i,i),V(i,i)",
}

# Name, id, type, tags, which value channels are categorical, units.
CORE = [
    ("GENDER", 100, "my_SInt", "demographic,singleton", "1", ""),
    ("BDATE", 102, "my_SInt", "demographic,singleton,date", "0", "date"),
    ("MEMBERSHIP", 103, "my_S2Date", "demographic", "", ""),
    ("DEATH", 104, "my_SInt", "demographic,singleton,date", "0", "date"),
    ("TRAIN", 105, "my_SInt", "demographic,singleton", "0", ""),
    ("BP", 500, "my_DateShort2", "labs,vitals", "00", "mmHg|mmHg"),
    ("DIAGNOSIS", 2000, "my_SDateInt", "categorical", "1", ""),
    ("Drug", 2001, "my_SDateInt", "categorical", "1", ""),
    ("PROCEDURE", 2002, "my_SDateInt", "categorical", "1", ""),
]


class Reference(NamedTuple):
    """Rough figures for a general population: enough to tell a wrong unit, not to judge a patient."""

    lowest: float
    tenth: float
    median: float
    ninetieth: float
    highest: float


class Measure(NamedTuple):
    name: str
    id: int
    loinc: tuple[str, ...]
    units: tuple[str, ...]
    """Its unit, then other spellings of it."""
    reference: Reference
    tags: str = "labs"


_VITAL, _MG, _MMOL = "labs,vitals", ("mg/dL",), ("mmol/L", "mEq/L")
_THOUSANDS = ("10*3/uL", "10*9/L", "10^3/uL")
MEASURES = [
    Measure("BMI", 902, ("39156-5",), ("kg/m2",), Reference(8, 20, 27, 36, 90), "labs,measurements"),
    Measure("Weight", 903, ("29463-7",), ("kg",), Reference(0.4, 30, 75, 105, 350), "labs,measurements"),
    Measure("Height", 904, ("8302-2",), ("cm",), Reference(25, 140, 167, 183, 240), "labs,measurements"),
    Measure("HbA1C", 1133, ("4548-4",), ("%",), Reference(2, 5, 6, 9, 20)),
    Measure("Pulse", 3001, ("8867-4",), ("/min",), Reference(20, 60, 76, 98, 250), _VITAL),
    Measure("Resp_Rate", 3002, ("9279-1",), ("/min",), Reference(4, 12, 16, 20, 80), _VITAL),
    Measure("Temperature", 3003, ("8310-5",), ("Cel", "C"), Reference(30, 36.2, 36.8, 38, 44), _VITAL),
    Measure("Glucose", 3010, ("2339-0", "2345-7"), _MG, Reference(10, 75, 100, 170, 1500)),
    Measure("Creatinine", 3011, ("38483-4", "2160-0"), _MG, Reference(0.1, 0.6, 0.95, 1.6, 25)),
    Measure("BUN", 3012, ("6299-2", "3094-0"), _MG, Reference(1, 9, 15, 28, 250)),
    Measure("Ca", 3013, ("49765-1", "17861-6"), _MG, Reference(4, 8.6, 9.4, 10, 18)),
    Measure("Na", 3014, ("2947-0", "2951-2"), _MMOL, Reference(100, 136, 140, 143, 180)),
    Measure("K+", 1137, ("6298-4", "2823-3"), _MMOL, Reference(1.5, 3.7, 4.3, 5, 10)),
    Measure(
        "eGFR", 3016, ("33914-3",), ("mL/min/1.73m2", "mL/min/{1.73_m2}", "mL/min"), Reference(1, 30, 75, 115, 250)
    ),
    Measure("Cholesterol", 3020, ("2093-3",), _MG, Reference(30, 135, 185, 245, 900)),
    Measure("HDL", 3021, ("2085-9",), _MG, Reference(3, 35, 52, 76, 200)),
    Measure("LDL", 3022, ("18262-6", "13457-7"), _MG, Reference(3, 65, 108, 160, 600)),
    Measure("Triglycerides", 3023, ("2571-8",), _MG, Reference(10, 60, 120, 240, 6000)),
    Measure("ALT", 3030, ("1742-6",), ("U/L", "IU/L"), Reference(1, 12, 24, 52, 8000)),
    Measure("AST", 3031, ("1920-8",), ("U/L", "IU/L"), Reference(1, 14, 22, 42, 8000)),
    Measure("Albumin", 3032, ("1751-7",), ("g/dL",), Reference(0.8, 3.5, 4.2, 4.7, 7)),
    Measure("Hemoglobin", 3040, ("718-7",), ("g/dL",), Reference(2, 11, 13.6, 15.7, 24)),
    Measure("Hematocrit", 3041, ("4544-3",), ("%",), Reference(8, 34, 41, 47, 72)),
    Measure("WBC", 3042, ("6690-2",), _THOUSANDS, Reference(0.1, 4.5, 7, 11, 400)),
    Measure("RBC", 3043, ("789-8",), ("10*6/uL", "10*12/L"), Reference(0.8, 3.8, 4.6, 5.3, 9)),
    Measure("Platelets", 3044, ("777-3",), _THOUSANDS, Reference(1, 160, 245, 360, 2500)),
    Measure("MCV", 3045, ("787-2",), ("fL",), Reference(45, 82, 90, 97, 150)),
]
SYSTOLIC, DIASTOLIC = "8480-6", "8462-4"

REFERENCES = {measure.name: [measure.reference] for measure in MEASURES}
REFERENCES["BP"] = [Reference(40, 105, 125, 150, 300), Reference(15, 62, 78, 92, 200)]
"""One per value channel."""

GENDERS = {1: ("Male", "M"), 2: ("Female", "F")}
ROUNDED = ("BP",)
"""Devices report fractions, which a channel of whole numbers need not refuse."""
FORCED = ("GENDER", "BDATE")
"""The loader leaves out a patient who lacks either."""
