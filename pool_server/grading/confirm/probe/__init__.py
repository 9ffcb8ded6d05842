"""Watches a test run from inside the container, and writes down what it sees.

The server never imports this package. It copies it into a container under a random name, with a
`settings.py`, and a `.pth` file loads it into every Python there before any code of the project.
It needs only the standard library of Python 3.5, and changes neither the log nor the exit status.
"""

import os

from . import settings

# A process that a test starts may run tests of its own, which are not the task's.
if settings.INSIDE_A_TEST not in os.environ:
    from . import imports

    imports.watch()
