"""A tool that runs the model's Python in PAIR's sandbox, with no network and none of your files.

In a study: `environment: {tools: [python_tool.py:python]}`. In a trainer: `tools=[python]`.
"""

from contextlib import closing
from threading import Semaphore

from pair.tasks.code.sandbox import SandboxLimits, SharedSandbox, file_of, require_sandbox, text_of

LIMITS = SandboxLimits(seconds=2, memory_mb=512)
SHOWN_CHARACTERS = 1000
# Hundreds of rollouts may call at once, and each call has a sandbox of its own.
RUNNING = Semaphore(8)

# Stop now. An error inside the tool would only be shown to the model.
require_sandbox()


def python(code: str) -> str:
    """Run a Python program, and return what it prints. Nothing is kept between calls.

    Args:
        code: The whole program.
    """
    job = {"role": "script", "code": code}
    with RUNNING, file_of("") as errors, closing(SharedSandbox(job, LIMITS, errors)) as sandbox:
        run = sandbox.run("")
        last_error = text_of(errors).strip().rpartition("\n")[2]
    if run.ending == "success":
        return run.output[:SHOWN_CHARACTERS]
    if run.ending == "timeout":
        raise TimeoutError("the program ran out of time")
    raise RuntimeError(last_error[:SHOWN_CHARACTERS] or "the program failed")
