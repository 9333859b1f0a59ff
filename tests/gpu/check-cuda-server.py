"""Checks a CUDA build of weir-server with the test model, on a machine with one otherwise idle GPU.

Usage: check-cuda-server.py WEIR_SERVER WEIR_SIDECAR MODEL.gguf
"""

import json
import os
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from typing import Any

ENGINE, PROXY, ADMIN = "127.0.0.1:18000", "127.0.0.1:18080", "127.0.0.1:19090"


def fetch(address: str, path: str, body: dict[str, Any] | None = None) -> Any:
    data = json.dumps(body).encode() if body else None
    with urllib.request.urlopen(f"http://{address}{path}", data, timeout=120) as response:
        return json.load(response)


def ask(**options: Any) -> Any:
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    return fetch(PROXY, "/v1/chat/completions", {"messages": messages, "temperature": 0, **options})


def check(claim: str, holds: bool) -> bool:
    print("holds:" if holds else "FAILS:", claim)
    return holds


def check_serving() -> list[bool]:
    for _ in range(240):
        time.sleep(0.5)
        if fetch(PROXY, "/v1/health")["status"] == "OK":
            break
    answer = ask(max_tokens=24)["choices"][0]["message"]["content"]
    with ThreadPoolExecutor(8) as pool:
        pending = [pool.submit(ask, max_tokens=2000, ignore_eos=True) for _ in range(8)]
        time.sleep(3)
        gpu = fetch(ADMIN, "/report")["resources"]["gpus"][0]
        lengths = [request.result()["usage"]["completion_tokens"] for request in pending]
    return [
        check(f"the answer names Paris: {answer!r}", "Paris" in answer),
        check(f"eight requests at once each get 2000 tokens: {lengths}", lengths == [2000] * 8),
        check(
            f"the GPU works and holds the model: {gpu}",
            gpu["utilizationPercent"] > 0 and gpu["processMemoryBytes"] > 1e8,
        ),
    ]


def main(server: str, sidecar: str, model: str) -> int:
    serve = [server, "--model", model, "--listen", ENGINE, "--slots", "8", "--require-gpu"]
    proxy = [
        sidecar,
        "proxy",
        "--upstream",
        f"http://{ENGINE}",
        "--listen",
        PROXY,
        "--admin-listen",
        ADMIN,
        "--slots",
        "8",
    ]
    hidden = subprocess.run(
        serve, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True, timeout=60, check=False
    )
    results = [
        check("with no GPU it fails as GpuUnavailable", hidden.returncode == 1 and b"GpuUnavailable" in hidden.stderr)
    ]
    programs = [subprocess.Popen(serve), subprocess.Popen(proxy)]
    try:
        results += check_serving()
    finally:
        for program in programs:
            program.terminate()
    results.append(check("both exit cleanly on SIGTERM", [program.wait(30) for program in programs] == [0, 0]))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
