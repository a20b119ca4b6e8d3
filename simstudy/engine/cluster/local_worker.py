"""A single-threaded worker process, which reads its config from stdin and exits when that pipe closes."""

import asyncio
import gc
import json
import logging
import os

import dask
from distributed import Security, Worker

from simstudy.engine.cluster.isolation import dedicate_process


async def _run_worker(address: str, name: str, security: Security, options: dict) -> None:
    async with Worker(address, name=name, security=security, nthreads=1, **options) as worker:
        await worker.finished()


def main() -> None:
    gc.freeze()  # imported modules are never garbage
    with os.fdopen(os.dup(0), "rb") as pipe:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        if not (line := pipe.readline()):
            return
        config = json.loads(line)
        dedicate_process(pipe.fileno())
        dask.config.set(config["settings"])
        logging.getLogger("distributed").setLevel(logging.CRITICAL + 1)
        security = Security(require_encryption=True, **config["tls"])
        asyncio.run(_run_worker(config["address"], config["name"], security, config["options"]))
        os._exit(0)


if __name__ == "__main__":
    main()
