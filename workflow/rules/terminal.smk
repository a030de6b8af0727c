# Shows a study's progress in place of Snakemake's account of each job, which stays in its log file.

import logging
import re

JOB_FOLDER = re.compile(r"results/([^/\s]+)/versions/(?!logs/)[a-z_]+/[^/\s'\"]+")
PROGRESS, SAID = {}, set()

if IS_MAIN_PROCESS:
    from pair.study.jobs.handover import silence_jobs
    from pair.study.terminal import Display, Progress, closing_words

    DISPLAY = Display(
        lambda: " | ".join(each.line() for each in PROGRESS.values()), sys.stderr
    )
    # Snakemake calls no handler then.
    when_nothing_is_due(lambda: atexit.register(announce_reports))


def show_progress():
    """Call this before any job starts, since they inherit the environment."""
    if is_verbose() or not SCHEDULES:
        return
    silence_jobs()
    asked = [Path(path).parent for job in jobs_to_run() for path in job.output]
    for name, each in SCHEDULES.items():
        PROGRESS[name] = Progress(lambda each=each: each.latest, asked)
    filter_terminal(reaches_terminal)
    atexit.register(DISPLAY.stop)
    if not is_quiet():
        DISPLAY.start()


def reaches_terminal(record):
    """Warnings and errors do. For a job that has recorded its fault, one line takes their place."""
    outputs, has_started = job_of_record(record)
    found = JOB_FOLDER.search(" ".join([*outputs, record.getMessage()]))
    name = found and found[1]
    if has_started and name in PROGRESS:
        PROGRESS[name].note_start(Path(found[0]))
    if answers_sigterm(record) and record.msg not in SAID:
        SAID.add(record.msg)
    elif record.levelno < logging.WARNING:
        return False
    DISPLAY.clear()
    if name in PROGRESS and SCHEDULES[name].is_beyond_retry(Path(found[0])):
        say_errors()
        return False
    return True


def say_errors(has_stopped=False):
    for each in SCHEDULES.values():
        for line in each.failures(has_stopped):
            if line not in SAID:
                SAID.add(line)
                print(line, file=sys.stderr)


def announce_errors():
    DISPLAY.stop()
    say_errors(has_stopped=True)


def announce_reports():
    DISPLAY.stop()
    with one_line_errors():
        for each in SCHEDULES.values():
            for line in closing_words(each.latest, study_command(sys.argv[1:])):
                print(line, file=sys.stderr)
