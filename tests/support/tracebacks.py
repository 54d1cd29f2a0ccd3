"""Output as Python prints it."""


def traceback(error, frame="main", source="x"):
    return f'Traceback (most recent call last):\n  File "/app/a.py", line 1, in {frame}\n    {source}\n{error}\n'


MISSING = traceback("ModuleNotFoundError: No module named 'soundfile'")
CAUSED = "\nThe above exception was the direct cause of the following exception:\n\n"
HANDLING = "\nDuring handling of the above exception, another exception occurred:\n\n"
