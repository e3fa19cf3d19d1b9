"""An inference server that batches requests, and a client that calls it for a few seconds.

    longpole run -o server.rpdb -- python examples/server.py

Handlers spend their time waiting for a future. What they wait for is the batcher, which holds each
batch open for more requests that never come.
"""

import http.client
import queue
import threading
import time
from concurrent.futures import Future
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import longpole

REQUESTS, BATCH, PATIENCE_SECONDS, MODEL_SECONDS = 40, 8, 0.03, 0.01
waiting = queue.Queue()


def fill_batch():
    batch = [waiting.get()]
    time.sleep(PATIENCE_SECONDS)
    while len(batch) < BATCH and not waiting.empty():
        batch.append(waiting.get())
    return batch


def run_model(prompts):
    time.sleep(MODEL_SECONDS)  # It stands in for a device.
    return [prompt.upper() for prompt in prompts]


def batcher():
    while True:
        prompts, futures = zip(*fill_batch(), strict=True)
        for future, answer in zip(futures, run_model(prompts), strict=True):
            future.set_result(answer)


class Handler(BaseHTTPRequestHandler):
    @longpole.region("request")
    def do_GET(self):
        waiting.put((self.path, future := Future()))
        answer = future.result()
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(answer.encode())


def main():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    for job in batcher, server.serve_forever:
        threading.Thread(target=job, name=job.__name__, daemon=True).start()
    for number in range(REQUESTS):
        connection = http.client.HTTPConnection(*server.server_address)
        connection.request("GET", f"/prompt-{number}")
        connection.getresponse().read()


if __name__ == "__main__":
    main()
