from pipeline import Code, Source, Table, Text

icd = Table("icd", key=["code"], columns=[Code("code", safe=True), Text("title", safe=True)])

source = Source("codes", tables=[icd], about="Code lists that every feed shares.")
