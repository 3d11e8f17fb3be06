"""Runs fakepve with the VMs that the argument lists, and obeys one JSON command a line."""

import asyncio
import io
import json
import sys
from typing import Any

import fakepve  # type: ignore[import-not-found]
import pycdlib  # type: ignore[import-not-found]


def read_upload(image: bytes) -> dict[str, str]:
    """What cloud-init would find in the image, by a reader that the operator does not use."""
    iso = pycdlib.PyCdlib()
    iso.open_fp(io.BytesIO(image))
    found = {"label": iso.pvd.volume_identifier.decode().strip()}
    for name in ("user-data", "meta-data"):
        content = io.BytesIO()
        iso.get_file_from_iso_fp(content, rr_path=f"/{name}")
        found[name] = content.getvalue().decode()
    return found


def report(pve: Any) -> dict[str, Any]:
    return {
        "vms": [
            {"vmid": vm.vmid, "status": vm.status, "config": vm.config}
            for vm in pve.vms
        ],
        "tasks": [[task["type"], task["id"]] for task in pve.tasklog],
        "images": sorted(pve.storages["local"]["files"]),
        "upload": pve.uploaded and read_upload(pve.uploaded["data"]),
    }


async def main() -> None:
    certificate, key, vms = sys.argv[1:]
    pve = fakepve.FakePve(host="127.0.0.1", port=0)
    pve.time_scale = 0.1
    pve.apitokens["root@pam!test"] = "not-a-real-secret"
    pve.add_node("pve2")
    for vm in json.loads(vms):
        pve.add_vm(**vm)
    await pve.start(certificate, key)
    print(pve.port, flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        command = json.loads(line)
        for name, value in command.get("set", {}).items():
            setattr(pve.vm(command["vmid"]), name, value)
        if "offline" in command:
            pve.set_node_offline("pve2", command["offline"])
        print(json.dumps(report(pve)), flush=True)


asyncio.run(main())
