VILLAGES = {"1": "Hilltop", "2": "Riverside"}
