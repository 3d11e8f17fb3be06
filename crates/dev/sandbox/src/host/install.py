"""Install conda packages without a conda client: install.py PREFIX CHANNEL SPEC..."""

import asyncio
import sys

from rattler import VirtualPackage, install, solve


async def main(prefix: str, channel: str, specs: list[str]) -> None:
    """Solve the specs for this platform and unpack them into the prefix."""
    records = await solve([channel], specs, virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2], sys.argv[3:]))
