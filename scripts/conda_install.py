"""Usage: conda_install.py FOLDER PACKAGE...

Installs conda-forge's packages with no conda and no root. py-rattler, the conda project's own
client library, is on PyPI, and checks what it downloads against the channel's index.
"""

import asyncio
import sys

from rattler import VirtualPackage, install, solve


async def main(prefix, *packages):
    records = await solve(["conda-forge"], packages, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
