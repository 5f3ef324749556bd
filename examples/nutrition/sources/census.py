from villages import VILLAGES

from pipeline import Integer, Source, Table, Text

population = Table("population", key=["village"], columns=[Text("village", values=VILLAGES), Integer("under_five")])
source = Source("census", tables=[population])
