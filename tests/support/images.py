"""Images for tests and benchmarks. Each function builds its image if need be and returns the name.

`python -m tests.support.images plain conda` builds them ahead of time.
"""

import argparse
import shutil
import sys
from functools import cache

from tests.support import recipes
from tests.support.building import NAMESPACE, BuildError, Image, build_on_parent, ensure

_UNUSED = "/usr/share/[!g]* /usr/lib/*/perl* /var/lib/dpkg /etc/ssl/certs/*"


def _derived_image(tag, instructions, parent):
    instructions = instructions.strip() + "\n"

    def make(image, scratch):
        build_on_parent(image, scratch, instructions)

    return Image(f"{NAMESPACE}/{tag}", parent, [instructions], make)


def _slim_image():
    return _derived_image("slim:latest", f"RUN rm -rf {_UNUSED}", recipes.plain_image())


RECIPES = {
    "base": recipes.base_image,
    "plain": recipes.plain_image,
    "slim": _slim_image,
    "conda": recipes.conda_image,
}


@cache
def base():
    """Debian with git, patch, procps, python3 and pytest. It has no /testbed."""
    return ensure(recipes.base_image())


@cache
def plain():
    """`base`, and a repository at /testbed with calc.py and a passing test_calc.py."""
    return ensure(recipes.plain_image())


@cache
def slim():
    """`plain` with a third of its files. Some storage drivers read them all for each snapshot."""
    return ensure(_slim_image())


@cache
def busybox():
    """`slim`, with BusyBox's tool in the place of each that it has."""
    instructions = (
        "COPY busybox /usr/bin/\n"
        "RUN cd /usr/bin && for tool in $(busybox --list); do "
        "[ $tool = busybox ] || [ ! -e $tool ] || busybox ln -sf busybox $tool; done\n"
    )

    def make(image, scratch):
        shutil.copy("/bin/busybox", scratch)
        build_on_parent(image, scratch, instructions)

    return ensure(Image(f"{NAMESPACE}/busybox:latest", _slim_image(), [instructions], make))


@cache
def conda():
    """Laid out like a SWE-bench image. It takes minutes to build, so use it sparingly."""
    return ensure(recipes.conda_image())


@cache
def derive(name, instructions, parent="slim"):
    """Add Dockerfile instructions, which get no network, to one of the images above.

    The result stays on the engine for later runs. Give each recipe a name of its own.
    """
    return ensure(_derived_image(f"derived:{name}", instructions, RECIPES[parent]()))


def main():
    parser = argparse.ArgumentParser(description="Build the images that the tests use.")
    parser.add_argument("names", nargs="+", choices=RECIPES)
    try:
        for name in parser.parse_args().names:
            ensure(RECIPES[name]())
    except BuildError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
