from pipeline.model.facts import FileFacts


def file_notes(file: FileFacts) -> list[str]:
    """What a person should know about how a file was read."""
    notes = list(file.get("notes", ()))
    if unknown := file.get("unknown_columns"):
        notes.append(f"{file['file']} has columns kept in the raw layer only: {', '.join(unknown)}.")
    if absent := file.get("absent_columns"):
        listed = ", ".join(absent[:12]) + (f" and {len(absent) - 12} more" if len(absent) > 12 else "")
        notes.append(f"{file['file']} lacks these optional columns, which are left empty: {listed}.")
    if file.get("encoding") == "cp1252":
        notes.append(f"{file['file']} is not UTF-8, and was read as Windows-1252.")
    return notes
