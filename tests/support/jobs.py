"""Jobs that no plan made."""

from pair.study.jobs.job import parse_job


def job_of(kind, folder, settings, inputs=None, **more):
    return parse_job(kind, folder, settings | {"inputs": inputs or {}} | more)


def blank_report(folder):
    lists = dict.fromkeys(["order", "missing", "code_notes", "mixed_code"], ())
    return job_of("report", folder, {"study": {}, "arms": {}} | lists)
